"""How far a life's sensors have moved from its own early life, and when they began to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.features import kernel
from rulray.features.state import Filters, State

CANDIDATES = 48  # onsets tried
SHAPE = 1.5  # wear grows as this power of the time since its onset
EVIDENCE = 5.0  # standard errors by which wear must show
UNUSUAL = 1.0  # from the fleet's usual level; where no wear shows, a quarter of that is worth trying
MISFIT = 0.1  # of the distance: no unit wears in just that shape
# What an exponential mean shows of wear that has grown to 1, by the time that took over the mean's lag.
_LENGTHS, _BACK = np.geomspace(1e-3, 1e4, 200), np.linspace(0, 1, 401) ** 3
_RESPONSE = -np.diff(np.exp(-_LENGTHS[:, None] * _BACK)) @ (1 - (_BACK[1:] + _BACK[:-1]) / 2) ** SHAPE


@dataclass(frozen=True)
class Wear:
    """[histories, ...]; distances are on the compressed scale of z-scores."""

    moved: np.ndarray  # [histories, sensors] the latest level less the baseline
    onset: np.ndarray  # an age, or NaN where no wear shows
    distance: np.ndarray  # at the last reading; 0 where no wear shows
    apart: (
        np.ndarray
    )  # [histories, sensors] far from the fleet's usual level, and not through the wear that shows
    level: np.ndarray  # [histories, sensors] from that usual level

    def curve(self, history: int, age: np.ndarray, last_age: float) -> np.ndarray:
        """The fitted distance at each age."""
        if np.isnan(onset := self.onset[history]):
            return np.zeros(len(age))
        return np.asarray(self.distance[history] * (np.maximum(age - onset, 0) / (last_age - onset)) ** SHAPE)


def measure_wear(state: State, filters: Filters) -> Wear:
    """Wear that began long ago shows in the slow means as well as the fast ones. Least squares finds how long ago."""
    sensors, age, lags = state.sensors.astype(float), state.life[:, kernel.AGE], filters.lags
    away = sensors[..., kernel.MEANS :] - sensors[..., kernel.BASELINE, None]
    moved = away[..., np.abs(np.log(2 * lags / filters.early)).argmin()]
    direction = moved / (np.linalg.norm(moved, axis=1, keepdims=True) + 1e-12)
    # The means share their readings, and so their noise. Whitened, they are independent.
    whiten = np.linalg.inv(
        np.linalg.cholesky(1 / (lags[:, None] + lags + 1) + 1 / filters.early + np.diag(0.02 / (lags + 1)))
    ).T
    path = np.einsum("hsf,hs->hf", away, direction) @ whiten
    since = (age[:, None] * (1 - np.arange(CANDIDATES) / (CANDIDATES + 2)))[..., None]
    evenly = since / (1 + SHAPE) / (age[:, None, None] + 1)  # what a mean shows whose memory is not yet full
    rise = np.maximum(np.interp(since / (lags + 1e-9), _LENGTHS, _RESPONSE), evenly) @ whiten
    match, size = np.einsum("hcf,hf->hc", rise, path), np.square(rise).sum(2) + 1e-12
    explained = np.maximum(match, 0) ** 2 / size
    best = np.arange(len(age)), explained.argmax(1)
    unexplained = (np.square(path).sum(1) - (1 + MISFIT) * explained[best]) / (len(lags) - 2)
    noise = np.maximum(np.square(sensors[..., kernel.ROUGHNESS] * direction).sum(1) * np.pi / 4, unexplained)
    shows = (explained[best] > EVIDENCE**2 * np.maximum(noise, 1e-9)) & (age > filters.early)
    # Wear cannot have begun while the sensors that show it still read their first value.
    clear = np.abs(moved) * (np.abs(moved) > 3 * sensors[..., kernel.ROUGHNESS])
    earliest = np.where(
        clear >= clear.max(1, keepdims=True) / 3, sensors[..., kernel.FIRST_CHANGE], np.inf
    ).min(1)
    onset = np.maximum(age - since[..., 0][best], np.minimum(earliest * (earliest > 2), age - 1e-3))
    level = moved + sensors[..., kernel.BASELINE]
    apart = np.where(
        shows[:, None], np.abs(sensors[..., kernel.BASELINE]) > UNUSUAL, np.abs(level) > UNUSUAL / 4
    )
    return Wear(moved, np.where(shows, onset, np.nan), np.where(shows, (match / size)[best], 0), apart, level)
