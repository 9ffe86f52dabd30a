"""Inputs of any scale as a network likes them: each one's rank among the training examples, and its logarithm.

The rank spreads out the usual values, and the logarithm tells apart those beyond any that training saw.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rulray.features.lanes import (
    LANES,
    compiled,
    in_blocks,
    least,
    load,
    most,
    single,
    soft_log,
    store,
    where,
    within,
)

CHANNELS = 5  # of each input: its rank, its logarithm, and soft steps at a low, a middle and a high rank
KNOTS = 32
FIELDS = KNOTS + 5  # of a column's encoding: the knots, then these
CENTRE, INVERSE_SPREAD, MIDDLE, INVERSE_SCALE, INVERSE_SIZE = range(KNOTS, FIELDS)
LARGEST = 6.0


def fit_encoding(inputs: np.ndarray) -> np.ndarray:
    """float32 [columns, FIELDS] from some examples [examples, columns]."""
    return np.array([_fit_column(column[np.isfinite(column)]) for column in inputs.T], np.float32)


def _fit_column(values: np.ndarray) -> list[float]:
    if not len(values) or values.min() == values.max():
        return [0.0] * FIELDS
    # Among distinct values, so that a counter that is mostly 0 keeps its resolution.
    knots, middle = np.quantile(np.unique(values), np.linspace(0, 1, KNOTS)), np.median(values)
    ranks, away = np.interp(values, knots, np.arange(KNOTS)), np.abs(values - middle)
    scale = max(np.median(away[away > 0]), 1e-30)
    size = max(np.sqrt(np.mean(np.arcsinh(away / scale) ** 2)), 1)
    return [*knots, ranks.mean(), 1 / max(ranks.std(), 0.15 * KNOTS), middle, 1 / scale, 1 / size]


def rescaled(encoding: np.ndarray, factor: float) -> np.ndarray:
    """The encoding [columns, FIELDS] of inputs that are `factor` times as large."""
    return np.asarray(encoding * np.array([*[factor] * KNOTS, 1, 1, factor, 1 / factor, 1], np.float32))


def encode(inputs: np.ndarray, encoding: np.ndarray) -> np.ndarray:
    """The inputs as the network takes them: [histories, columns, CHANNELS].

    A missing input is all 0, and so is one that never varied.
    """
    out = np.empty((*inputs.shape, CHANNELS), np.float32)
    _encode(np.require(inputs, "f4", ["C", "W"]), in_blocks(encoding), out)
    return out


@compiled
def _encode(inputs: np.ndarray, blocks: np.ndarray, out: np.ndarray) -> None:
    row, channels = (
        np.zeros(len(blocks) * LANES, np.float32),
        np.empty((len(blocks), CHANNELS, LANES), np.float32),
    )
    for history in range(len(inputs)):
        for column in range(inputs.shape[1]):
            row[column] = inputs[history, column]
        for block in range(len(blocks)):
            x, first = load(row, block), block * FIELDS
            place, low, high = single(0), load(blocks, first), load(blocks, first + 1)
            for knot in range(1, KNOTS - 1):
                passed = load(blocks, first + knot) <= x
                place, low = where(passed, knot, place), where(passed, load(blocks, first + knot), low)
                high = where(passed, load(blocks, first + knot + 1), high)
            place += least(most((x - low) / most(high - low, 1e-30), 0), 1)
            rank = (place - load(blocks, first + CENTRE)) * load(blocks, first + INVERSE_SPREAD)
            away = within((x - load(blocks, first + MIDDLE)) * load(blocks, first + INVERSE_SCALE), 1e9)
            log = within(soft_log(away) * load(blocks, first + INVERSE_SIZE), LARGEST)
            known = (x == x) & (load(blocks, first + INVERSE_SIZE) > 0)
            for channel, value in enumerate((rank, log, _step(rank + 1), _step(rank), _step(rank - 1))):
                store(channels, block * CHANNELS + channel, where(known, value, 0))
        for column in range(inputs.shape[1]):
            for channel in range(CHANNELS):
                out[history, column, channel] = channels[column // LANES, channel, column % LANES]


@compiled
def _step(x: Any) -> Any:
    """Rises from -1 to 1 about as tanh(2 x) does."""
    return x / np.sqrt(0.2 + x * x)
