"""Lives as their states: the answers, the faults that show, and the wear."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rulray.features import kernel, watch
from rulray.features.inputs import LEVEL
from rulray.features.kernel import ABSENT, IMPOSSIBLE, JUMPED, RECENT, STUCK, UNLOGGED
from rulray.features.normal import Alerts
from rulray.features.state import State
from rulray.fleet.lives import Lives
from rulray.models.estimate import Estimate
from rulray.models.predictor import MOSTLY, UNKNOWN_RUN, UNKNOWN_SHARE, Faults, Wear
from rulray.readers.events import ACKNOWLEDGED

MEMORY = 3.0  # times the slowest mean's lag: what lies further back hardly counts in an answer
UNUSUAL = 1.0  # from the fleet's usual level; where no wear shows, a quarter of that is worth trying
LEAST_SWAY = 0.15  # of a unit's faulty sensors together, for their faults to get a status


@dataclass(frozen=True)
class StateHistories:
    ensemble: Any  # the `Ensemble` that made it
    lives: Lives
    readings: np.ndarray
    state: State

    @property
    def first_time(self) -> np.ndarray:
        return self.state.life[:, kernel.FIRST_TIME]

    @cached_property
    def inputs(self) -> np.ndarray:
        return np.asarray(self.ensemble.design.layout.inputs(self.state, self.lives, self.readings))

    def estimate(self, horizon: float | None = None) -> Estimate:
        estimate: Estimate = self.ensemble.estimate(self.inputs, horizon)
        return estimate

    def mode_chances(self) -> np.ndarray:
        return np.asarray(self.ensemble.modes.chances(self.inputs))

    def faults(self) -> Faults:
        state, life, usually = self.state, self.state.life, self.ensemble.scaler.missing
        tracker, sway = self.ensemble.tracker, self.ensemble.sway
        limits, memory = tracker.limits, MEMORY * tracker.filters.lags[-1]
        unfitted = (limits.optional > 0) & (state.sensors[..., kernel.SEEN] == 0)
        unlogged, absent = state.flagged(UNLOGGED) == RECENT, state.flagged(ABSENT)
        silent = (absent == RECENT) & ~unfitted
        silent &= (limits.silence <= RECENT) | (state.sensors[..., kernel.SINCE_READ] >= limits.silence)
        stuck, impossible = state.flagged(STUCK, 1) > 0, state.flagged(IMPOSSIBLE, 3) >= 2
        missing = (absent / RECENT > MOSTLY + usually) & ~(
            (silent & unlogged) | stuck | impossible | unfitted
        )
        settling = state.sensors[..., kernel.SINCE_JUMP] < tracker.filters.early
        sensors = {
            "dead_sensor": silent & unlogged,
            "stuck_sensor": stuck,
            "out_of_range": impossible,
            "sensor_jump": settling | (state.flagged(JUMPED) > 0),
            "missing_readings": missing & (2 * missing.sum(1, keepdims=True) > len(usually)),
        }
        if sway is not None:
            matters = np.any(list(sensors.values()), 0) @ sway >= LEAST_SWAY
            sensors = {name: faulty & matters[:, None] for name, faulty in sensors.items()}
        if state.watch.size and (muted := state.watch[..., watch.MUTED] > 0).any():
            known = np.any(list(sensors.values()), 0) & muted
            sensors = {name: faulty & ~muted for name, faulty in sensors.items()} | {ACKNOWLEDGED: known}
        readings = life[:, kernel.READINGS]
        in_use = life[:, kernel.AGE] - life[:, kernel.CONFLICT_AGE] < memory
        unsure = life[:, kernel.UNSURE_RUN] >= np.minimum(readings, UNKNOWN_RUN)
        return Faults(
            sensors,
            silent | stuck,
            np.where(in_use, life[:, kernel.CONFLICT_TIME], np.nan),
            unsure | (life[:, kernel.UNSURE_SHARE] > UNKNOWN_SHARE),
            readings,
            np.where(unlogged, np.nan, state.sensors[..., kernel.LOGGED_LEVEL]),
        )

    @cached_property
    def _alerts(self) -> Alerts:
        tracker = self.ensemble.tracker
        return Alerts.of(tracker.normal, self.state.watch, self.first_time, tracker.clock.step)

    def alerts(self) -> Alerts:
        return self._alerts

    @cached_property
    def _wear(self) -> Wear:
        alerts, sensors = self._alerts, self.state.sensors
        wears, level = alerts.standing.any(1, keepdims=True), sensors[..., kernel.MEANS + LEVEL]
        apart = np.where(wears, np.abs(sensors[..., kernel.BASELINE]) > UNUSUAL, np.abs(level) > UNUSUAL / 4)
        shows = wears & (alerts.evidence > watch.CLEARS_AT)
        return Wear(alerts.health, alerts.onset, alerts.evidence, shows, apart, level)

    def wear(self) -> Wear:
        return self._wear

    def healed(self, sensor: np.ndarray) -> StateHistories:
        sensors = self.state.sensors.copy()
        window = self.state.window.copy()
        own = (np.arange(len(sensor)), sensor)
        sound = np.where(self._wear.apart[own], 0, sensors[*own, kernel.BASELINE])[:, None]
        sensors[*own, kernel.LAST : kernel.LAST + 1] = sensors[*own, kernel.MEANS :] = sound
        sensors[*own, kernel.BASELINE] = sound[:, 0]
        window[own] = 0 * window[own] + sound  # still NaN before the life began
        return replace(self, state=self.state._replace(sensors=sensors, window=window))
