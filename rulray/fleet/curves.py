"""How far a curve's shape has moved from the early curves of the same life. These are sensors like any other."""

from __future__ import annotations

import numpy as np

from rulray.readers.arrays import POINTS

EARLY = 10  # readings
PARTS = 5
FIGURES = (
    "change",
    "change_log_spread",
    "change_min",
    "change_max",
    *(f"change_part_{n + 1}" for n in range(PARTS)),
)


def change_names(curve: str) -> tuple[str, ...]:
    return tuple(f"{curve}_{figure}" for figure in FIGURES)


def changes(points: np.ndarray, life: np.ndarray) -> np.ndarray:
    """How far each curve has moved: [FIGURES, readings] from `points` [readings, POINTS].

    Each is set against the median of those early curves that came before it, so a life's first has none.
    """
    found, read = np.full((len(FIGURES), len(life)), np.nan), np.flatnonzero(~np.isnan(points[:, 0]))
    first = np.flatnonzero(np.diff(life[read], prepend=-1))
    sizes = np.diff(first, append=len(read))
    which = np.arange(len(first)).repeat(sizes)
    position = np.minimum(np.arange(len(read)) - first[which], EARLY)
    early = points[read[np.minimum(first[:, None] + np.arange(EARLY), len(read) - 1)]]
    for count in range(1, EARLY + 1):
        rows = read[position == count]
        moved = points[rows] - np.median(early[:, :count], 1)[which[position == count]]
        spread = np.log10(np.maximum(moved.std(1), 1e-7 * np.abs(points[rows]).max(1) + 1e-30))
        parts = moved.reshape(len(rows), PARTS, POINTS // PARTS).mean(2).T
        found[:, rows] = [moved.mean(1), spread, moved.min(1), moved.max(1), *parts]
    return found
