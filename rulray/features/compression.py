"""An asinh scale for each sensor: linear over its usual range and logarithmic beyond.

A counter that leaves zero and a vibration that grows twentyfold both stay visible, and neither swamps the rest.
"""

from __future__ import annotations

import numpy as np

# Sums of values on this grid are exact, so no answer depends on the other lives in its batch. A value also fits
# into two bytes of the nightly state.
GRID = 2.0**10


def fit_compression(z: np.ndarray) -> np.ndarray:
    """[3, sensors] the centre, width and height that suit z-scores [sensors, readings]."""
    fitted = np.tile([[0.0], [2.0], [2.0]], len(z))
    for sensor, values in enumerate(z):
        values = values[~np.isnan(values)].astype(float)
        low, centre, high = np.quantile(values, [0.1, 0.5, 0.9]) if len(values) else (0, 0, 0)
        away = np.abs(values - centre)[values != centre]
        if len(away):
            width = 2 * max((high - low) / 2.56 or np.quantile(away, 0.25), 1e-4)
            fitted[:, sensor] = centre, width, min(2, 1 / np.arcsinh((values - centre) / width).std())
    return fitted


def compress(x: np.ndarray, compression: np.ndarray) -> np.ndarray:
    """In place."""
    centre, width, height = compression.astype(np.float32)[..., None]
    x -= centre
    x *= 1 / width
    np.arcsinh(x, out=x)
    x *= height * GRID
    np.rint(x, out=x)
    x *= 1 / GRID
    return x
