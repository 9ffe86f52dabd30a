"""Lives as a model of format 1 or 2 reads them: its answers, the faults that it sees, and the wear."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rulray.features.kernel import ABSENT, IMPOSSIBLE, JUMPED, RECENT, STUCK
from rulray.fleet.lives import Lives, end_readings
from rulray.models.estimate import Estimate
from rulray.models.legacy.cleaning import LOOKBACK, smoothing_span, where
from rulray.models.legacy.companions import summarise
from rulray.models.legacy.scaling import Scaled
from rulray.models.legacy.series import Sums
from rulray.models.legacy.wear import measure_wear
from rulray.models.predictor import MOSTLY, UNKNOWN_RUN, UNKNOWN_SHARE, Faults, Wear


@dataclass(frozen=True)
class StoredHistories:
    """Histories as a model of format 1 or 2 reads them. Wear is known only at each life's last reading."""

    stack: Any  # the `Stack` that made it
    lives: Lives
    readings: np.ndarray
    scaled: Scaled

    @cached_property
    def _first(self) -> np.ndarray:
        return np.asarray(self.lives.offsets[self.lives.life_of(self.readings)])

    @property
    def first_time(self) -> np.ndarray:
        return np.asarray(self.lives.time[self._first])

    @cached_property
    def _sums(self) -> Sums:
        lives, clock = self.lives, self.stack.clock
        steps = np.diff(clock.slot(lives.time), prepend=np.nan) / clock.step
        steps[lives.offsets[:-1]] = 1
        unread = np.where((steps > 1.5) & np.isfinite(steps), np.round(steps) - 1, 0)
        sums: Sums = self.stack.design.features.series(
            self.scaled.z, lives, unread, self.stack.covariates.channels(lives)
        )
        return sums

    def estimate(self, horizon: float | None = None) -> Estimate:
        estimate: Estimate = self.stack.estimate(self.lives, self._sums, self.readings, horizon)
        return estimate

    def mode_chances(self) -> np.ndarray:
        modes, runs = self.stack.modes, self.stack.runs(self._sums, self._first, self.readings)
        return np.asarray(modes.chances(summarise(self.stack.design.features, runs, modes.groups)))

    def faults(self) -> Faults:
        scaler, lives, readings, first = self.stack.scaler, self.lives, self.readings, self._first
        # [readings, RECENT], newest first; a short life repeats its first reading.
        recent = np.maximum(readings[:, None] - np.arange(RECENT), first[:, None])
        read, flags = self.scaled.read[:, recent], self.scaled.flags[:, recent]
        count, stuck, usually = (~np.isnan(read)).sum(2), flags[..., 0] & STUCK > 0, scaler.missing[:, None]
        dead = (count == 0) & (usually**RECENT < 1e-3)
        impossible = (flags[..., :3] & IMPOSSIBLE > 0).sum(2) >= 2
        absent = (flags & ABSENT > 0).mean(2)
        missing = (absent > MOSTLY + usually) & ~(dead | stuck | impossible)
        # Format 1 flags no jumps, and takes wild values for real.
        lasting = self._count_in_use(IMPOSSIBLE if scaler.limits is None else JUMPED)
        if scaler.limits is None:
            impossible |= lasting >= 2
        else:
            missing &= 2 * missing.sum(0) > len(missing)
        sensors = {
            "dead_sensor": dead,
            "stuck_sensor": stuck,
            "out_of_range": impossible,
            "sensor_jump": (lasting > 0) & (scaler.limits is not None),
            "missing_readings": missing,
        }
        conflicts = np.append(-1, np.flatnonzero(lives.conflict))
        unsure = np.append(0, np.cumsum(lives.unsure))
        conflict = conflicts[np.searchsorted(conflicts, readings, side="right") - 1]
        since = np.maximum(readings + 1 - np.array([[self.stack.window[1]], [UNKNOWN_RUN]]), first)
        share, lately = (unsure[readings + 1] - unsure[since]) / (readings + 1 - since)
        return Faults(
            {name: concerned.T for name, concerned in sensors.items()},
            (((absent == 1) & (usually**RECENT < 1e-3)) | stuck).T,
            np.where(conflict >= first, lives.time[conflict], np.nan),
            (share > UNKNOWN_SHARE) | (lately == 1),
            readings - first + 1,
            (np.nansum(read.clip(-10, 10), 2) / np.where(count, count, np.nan)).T,
        )

    def _count_in_use(self, flag: int) -> np.ndarray:
        """[sensors, readings] how many values with this flag lie among those that each answer rests on."""
        (head, tail), flagged = self.stack.memory, self.scaled.flagged(flag)
        (sensor, reading), first, stop = where(flagged), self._first, self.readings + 1
        start = np.maximum(
            stop - tail + LOOKBACK + smoothing_span(self.stack.design.features.smoothing), first
        )
        edges = np.stack([first, np.minimum(first + head, start), start, stop])[:, None]
        rows = flagged.shape[1] * np.arange(len(flagged))[:, None]
        before = np.searchsorted(rows[sensor, 0] + reading, rows + edges)
        return np.asarray(before[1] - before[0] + before[3] - before[2])

    @cached_property
    def _window(self) -> StoredHistories:
        used = end_readings(self.lives.offsets, *self.stack.window)
        lives = self.lives.pieces(slice(None), *used)
        return StoredHistories(self.stack, lives, lives.last, Scaled(*(x[:, used[0]] for x in self.scaled)))

    @cached_property
    def _wear(self) -> tuple[np.ndarray, ...]:
        lives, scaled = self._window.lives, self._window.scaled
        z = np.where(scaled.flagged(ABSENT), np.nan, scaled.z)  # a model of format 1 fills gaps in
        return measure_wear(z, lives.age, lives.offsets, self.stack.early)

    def alerts(self) -> None:
        return None

    def wear(self) -> Wear:
        """Health is 0 as far from the baseline as training units were when they failed.

        With no failure to go by, it halves with each such distance as the most worn training units had covered.
        """
        lives, (moved, onset, distance, _) = self._window.lives, self._wear
        share, shows = distance / self.stack.wear_at_failure, np.isfinite(onset[:, None] + 0 * moved)
        apart = np.cumsum(np.append(0, lives.age[lives.last[:-1]] + 1))  # makes ages rise through all lives
        time = np.interp(np.nan_to_num(onset) + apart, lives.age + apart[lives.life], lives.time)
        health = np.clip(1 - share, 0, 1) if self.stack.basis.gives_rul else 0.5**share
        return Wear(health, np.where(np.isnan(onset), np.nan, time), moved, shows, shows & False, moved)

    def healed(self, sensor: np.ndarray) -> StoredHistories:
        z, life = self.scaled.z.copy(), self.lives.life
        z[sensor[life], np.arange(len(life))] = self._wear[3][life, sensor[life]]
        return replace(self, scaled=self.scaled._replace(z=z))
