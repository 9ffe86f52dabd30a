"""Inputs of any scale as a network likes them: each one's rank among the training examples, and its logarithm.

The rank spreads out the usual values, and the logarithm tells apart those beyond any that training saw.
"""

from __future__ import annotations

import numpy as np

from rulray.features.lanes import compiled, soft_log

CHANNELS = 5  # of each input: its rank, its logarithm, and soft steps at a low, a middle and a high rank
KNOTS = 32
FIELDS = KNOTS + 5  # of a column's encoding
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


@compiled
def encode(inputs: np.ndarray, encoding: np.ndarray) -> np.ndarray:
    """[histories, columns, CHANNELS]. A missing input is all 0, and so is one that never varied."""
    out, one = np.empty((*inputs.shape, CHANNELS), np.float32), np.float32(1)
    centre, inverse_spread, middle, inverse_scale, inverse_size = np.ascontiguousarray(encoding[:, KNOTS:].T)
    places, channels = np.empty_like(centre), np.empty((CHANNELS, len(centre)), np.float32)
    for history in range(len(inputs)):
        row = inputs[history]
        for column in range(len(row)):
            x, knots, below = row[column], encoding[column], 0
            for half in (16, 8, 4, 2, 1):
                below += half * (knots[below + half] <= x)
            below = min(below, KNOTS - 2)
            inside = (x - knots[below]) / max(knots[below + 1] - knots[below], np.float32(1e-30))
            places[column] = np.float32(below) + min(max(inside, np.float32(0)), one)
        for column in range(len(row)):
            known = (row[column] == row[column]) & (inverse_size[column] > 0)
            rank = (places[column] - centre[column]) * inverse_spread[column]
            away = _within((row[column] - middle[column]) * inverse_scale[column], np.float32(1e9))
            log = _within(soft_log(away) * inverse_size[column], np.float32(LARGEST))
            for channel, value in enumerate((rank, log, _step(rank + one), _step(rank), _step(rank - one))):
                channels[channel, column] = value if known else np.float32(0)
        for column in range(len(row)):
            for channel in range(CHANNELS):
                out[history, column, channel] = channels[channel, column]
    return out


@compiled
def _within(x: np.float32, limit: np.float32) -> np.float32:
    return min(max(x, -limit), limit)


@compiled
def _step(x: np.float32) -> np.float32:
    """Rises from -1 to 1 about as tanh(2 x) does."""
    return np.float32(x / np.sqrt(np.float32(0.2) + x * x))
