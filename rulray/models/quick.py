"""The default network's answers on a CPU, LANES histories at a time.

Its layers are so small that torch spends most of its time between them. Here they never leave the fastest cache,
and a history's answer does not depend on which others it is batched with.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rulray.features.lanes import LANES, compiled, exp, load, multiply_add, single, store, where

SUMS = 6  # outputs that are worked out together, which is as many as any CPU has registers for


class Weights(NamedTuple):
    """The network's weights [members, ...], as `layer` lays them out."""

    latest: np.ndarray
    stem: np.ndarray  # one for each time scale
    blocks: np.ndarray
    gather: np.ndarray
    hidden: np.ndarray
    head: np.ndarray
    categories: np.ndarray  # [members, levels, width]
    channels: int


def layer(weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """One layer's weights as [..., groups of SUMS outputs, inputs + 1, SUMS], from [..., inputs, outputs] and [...,
    1, outputs].
    """
    both = np.concatenate([weight, np.broadcast_to(bias, (*weight.shape[:-2], 1, weight.shape[-1]))], -2)
    both = np.pad(both, [*[(0, 0)] * (both.ndim - 1), (0, -both.shape[-1] % SUMS)])
    return np.ascontiguousarray(both.reshape(*both.shape[:-1], -1, SUMS).swapaxes(-2, -3), np.float32)


@compiled
def _dense(weights: np.ndarray, x: np.ndarray, first: int, out: np.ndarray) -> None:
    """Apply a linear layer to the rows of `x` from the `first` on."""
    inputs = weights.shape[1] - 1
    for group in range(len(weights)):
        w = weights[group]
        a, b, c = single(w[inputs, 0]), single(w[inputs, 1]), single(w[inputs, 2])
        d, e, f = single(w[inputs, 3]), single(w[inputs, 4]), single(w[inputs, 5])
        for i in range(inputs):
            v = load(x, first + i)
            a, b, c = multiply_add(v, w[i, 0], a), multiply_add(v, w[i, 1], b), multiply_add(v, w[i, 2], c)
            d, e, f = multiply_add(v, w[i, 3], d), multiply_add(v, w[i, 4], e), multiply_add(v, w[i, 5], f)
        for k, total in enumerate((a, b, c, d, e, f)):
            store(out, group * SUMS + k, total)


@compiled
def _gelu(x: Any) -> Any:
    """GELU by Abramowitz and Stegun's formula 26.2.17, which is as exact as float32."""
    t = 1 / (1 + 0.2316419 * abs(x))
    series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    tail = 0.3989422804 * exp(-0.5 * x * x) * series
    return x * where(x > 0, 1 - tail, tail)


@compiled
def forward(weights: Weights, prepared: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with each member's outputs.

    `prepared` is [histories, values], and `levels` [histories, categories] rows of `categories`, or 0 for none. `out`
    is [members, histories, outputs].
    """
    latest, stem, blocks, gather, hidden, head, categories, channels = weights
    scales, width, kernel = stem.shape[1], categories.shape[2], (blocks.shape[3] - 1) // channels
    present, trend = latest.shape[2] - 1, stem.shape[3] - 1
    x, new = (
        np.zeros((prepared.shape[1], LANES), np.float32),
        np.empty((max(width, channels, out.shape[2]) + SUMS, LANES), np.float32),
    )
    h, start = np.zeros(((scales + kernel) * channels, LANES), np.float32), kernel // 2 * channels
    gains, wide = np.empty_like(h), np.empty_like(new)
    for first in range(0, len(prepared), LANES):
        lanes = min(len(prepared) - first, LANES)
        for i in range(len(x)):
            for j in range(lanes):
                x[i, j] = prepared[first + j, i]
        for member in range(len(head)):
            for scale in range(scales):
                _dense(stem[member, scale], x, present + scale * trend, new)
                for k in range(channels):
                    store(h, start + scale * channels + k, load(new, k))
            for block in range(blocks.shape[1]):
                for scale in range(scales):
                    _dense(blocks[member, block], h, scale * channels, new)
                    for k in range(channels):
                        store(gains, scale * channels + k, _gelu(load(new, k)))
                for k in range(scales * channels):
                    store(h, start + k, load(h, start + k) + load(gains, k))
            _dense(latest[member], x, 0, wide)
            _dense(gather[member], h, start, new)
            for j in range(lanes):
                for level in levels[first + j]:
                    for k in range(width if level else 0):
                        wide[k, j] += categories[member, level, k]
            for k in range(width):
                store(wide, k, _gelu(load(wide, k) + load(new, k)))
            _dense(hidden[member], wide, 0, new)
            for k in range(width):
                store(wide, k, load(wide, k) + _gelu(load(new, k)))
            _dense(head[member], wide, 0, new)
            for j in range(lanes):
                for k in range(out.shape[2]):
                    out[member, first + j, k] = new[k, j]
