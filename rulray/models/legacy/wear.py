"""How far a life's sensors have moved from its own early life, and when they began to."""

from __future__ import annotations

import numpy as np

from rulray.fleet.lives import ranges
from rulray.models.legacy.series import carried

SHAPE = 1.5  # wear grows as this power of the time since its onset
POINTS = 64  # means that stand for a history
CANDIDATES = 48  # onsets tried
EVIDENCE = 5.0  # standard errors by which wear must show


def measure_wear(z: np.ndarray, age: np.ndarray, offsets: np.ndarray, early: int) -> tuple[np.ndarray, ...]:
    """From `z` [sensors, readings]: how far each sensor has moved, the age at the onset, the distance, and the
    baseline, which is the mean of a life's first `early` readings."""
    first, lengths = offsets[:-1, None], np.diff(offsets)[:, None]
    z = carried(z, ranges(0 * offsets[:-1], np.diff(offsets)))
    sums = np.pad(np.cumsum(np.vstack([z, age]), 1, dtype=float), ((0, 0), (1, 0))).T

    def mean(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return (sums[first + stop] - sums[first + start]) / np.maximum(stop - start, 1)[..., None]

    baseline = mean(0 * lengths, np.minimum(lengths, early))[:, 0, :-1]
    moved = mean(np.maximum(lengths - early // 2 - 1, 0), lengths)[:, 0, :-1] - baseline
    edges = np.arange(POINTS + 1) * lengths // POINTS
    means, weight = mean(edges[:, :-1], edges[:, 1:]), np.diff(edges).astype(float)
    direction = moved / (np.linalg.norm(moved, axis=1, keepdims=True) + 1e-12)
    path, ages = np.einsum("lps,ls->lp", means[..., :-1] - baseline[:, None], direction), means[..., -1]

    # Least squares of a level, then a rise from each candidate onset.
    last_age = age[offsets[1:] - 1, None]
    onsets = last_age * np.arange(CANDIDATES) / (CANDIDATES + 2)
    rise = (
        np.maximum(ages[:, None] - onsets[..., None], 0) / np.maximum(last_age - onsets, 1e-9)[..., None]
    ) ** SHAPE
    rise -= np.einsum("lcp,lp->lc", rise, weight / lengths)[..., None]
    level = path - (path * weight / lengths).sum(1, keepdims=True)
    match = np.einsum("lcp,lp->lc", rise, level * weight)
    size = np.einsum("lcp,lp->lc", rise**2, weight) + 1e-12
    explained = np.maximum(match, 0) ** 2 / size
    life, best = np.arange(len(path)), explained.argmax(1)
    noise = ((level**2 * weight).sum(1) - explained[life, best]) / np.maximum((weight > 0).sum(1) - 3, 1)
    shows = (explained[life, best] > EVIDENCE**2 * np.maximum(noise, 1e-9)) & (lengths[:, 0] > early)
    distance = np.where(shows, (match / size)[life, best], 0)
    return moved, np.where(shows, onsets[life, best], np.nan), distance, baseline
