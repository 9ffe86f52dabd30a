"""Each unit's history for the report: its lives on the calendar, its health, and the sensors behind them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rulray.core.threads import in_threads
from rulray.features.limits import MARKERS
from rulray.fleet.events import Events
from rulray.fleet.lives import Lives, ranges
from rulray.models.model import TrainedModel
from rulray.reports.measures import Measures
from rulray.reports.page import packed, rounded, whole
from rulray.scoring.health import Explanation, explain

LIVES = 4  # of a unit, the latest
MOST_EVENTS = 12
VALUES_AT_ONCE = 1_000_000
# The bytes that a history takes at most: in all, for each point, and for each point of a sensor's series.
FIXED_BYTES, POINT_BYTES, SERIES_BYTES = 640, 20, 5
FEWEST_POINTS, MOST_POINTS = 30, 400
FEWEST_SERIES = 4  # three sensors, and what was expected of the first


@dataclass(frozen=True)
class HistoryDetail:
    """How much of each history a page has room for."""

    points: int
    sensors: int
    finely: bool  # with a digit more, and for every sensor what was expected and how far it lay from that

    @classmethod
    def within(cls, size: float) -> HistoryDetail:
        sensors = 3 if size < 8_000 else 6 if size < 20_000 else 10
        points = (size - FIXED_BYTES) // (
            POINT_BYTES + SERIES_BYTES * (2.5 * sensors if sensors > 3 else FEWEST_SERIES)
        )
        return cls(int(np.clip(points, FEWEST_POINTS, MOST_POINTS)), sensors, sensors > 3)


SMALLEST = FIXED_BYTES + FEWEST_POINTS * (POINT_BYTES + FEWEST_SERIES * SERIES_BYTES)


def whole_units(lives: Lives, readings: int) -> Iterator[Lives]:
    """Batches of whole units, of about so many `readings` each."""
    firsts = np.flatnonzero(np.append(True, lives.current[:-1]))[: len(lives)]
    starts = firsts[np.unique(lives.offsets[firsts] // readings, return_index=True)[1]]
    for start, stop in zip(starts, [*starts[1:], len(lives)]):
        yield lives.select(np.arange(start, stop))


def histories(
    model: TrainedModel, lives: Lives, orders: Events, measures: Measures, detail: HistoryDetail
) -> dict[str, dict[str, Any]]:
    """Each unit's history for the page.

    `lives` are all the lives of those units, and `orders` the work orders on the same clock.
    """

    def tell(batch: Lives) -> dict[str, dict[str, Any]]:
        told = {}
        lasts = np.flatnonzero(batch.current)
        unit = np.searchsorted(lasts, np.arange(len(batch)))
        to_come = np.cumsum(~batch.blank)[lasts][unit] - np.cumsum(~batch.blank)
        shown = batch.select(~batch.blank & (to_come < LIVES))
        charts = _Charts(model, shown, measures, detail).by_unit() if len(shown) else {}
        for name, events in _events(batch, orders).items():
            ticks = whole(measures.ticks(np.array([time for time, _ in events])))
            told[name] = charts.get(name, {}) | {
                "events": [[at, kind] for at, (_, kind) in zip(ticks, events)]
            }
        return told

    batches = in_threads(tell, whole_units(lives, VALUES_AT_ONCE // len(model.columns.sensors)))
    return {name: history for told in batches for name, history in told.items()}


def _events(lives: Lives, orders: Events) -> dict[str, list[tuple[float, str]]]:
    """What ended each unit's lives. Only the orders tell a failure's day from that of the repair after it."""
    names, until = lives.unit[lives.current], lives.began[lives.current]
    found: dict[str, dict[float, tuple[float, str]]] = {name: {} for name in names}
    for life in np.flatnonzero(np.isfinite(lives.began)):
        after_failure = life > 0 and lives.failed[life - 1] and not lives.current[life - 1]
        kind = (lives.blank[life] and lives.stopped_by[life]) or (
            "failure" if after_failure else "maintenance"
        )
        found[lives.unit[life]][lives.began[life]] = lives.began[life], kind
    code, own = orders.of_units(names)
    for unit, time, resume, kind in zip(code, own.time, own.resume, own.kinds):
        if resume <= until[unit]:
            found[names[unit]][resume] = time, kind
    for life in np.flatnonzero(lives.current & lives.failed):
        found[lives.unit[life]][np.inf] = lives.time[lives.last[life]], "failure"
    return {name: sorted(events.values())[-MOST_EVENTS:] for name, events in found.items()}


class _Charts:
    """The charts' data for a batch of units.

    Health and blame are those of each unit's latest life, worked out just as for the RUL table.
    """

    def __init__(self, model: TrainedModel, lives: Lives, measures: Measures, detail: HistoryDetail) -> None:
        self.model, self.lives, self.measures, self.detail = model, lives, measures, detail
        self.latest = np.flatnonzero(np.append(lives.unit[1:] != lives.unit[:-1], True))
        ends = lives.select(self.latest)
        self.found: Explanation = explain(model, model.predictor.read(ends, ends.last))
        self.measured, self.raw = model.predictor.measure(lives), lives.values(model.columns.sensors)

    def by_unit(self) -> dict[str, dict[str, Any]]:
        lives, factor, readings = self.lives, self.measures.factor, self._readings()
        read = self.model.predictor.read(lives, readings)
        estimate, alerts = self.model.estimate(lives, readings, None, read), read.alerts()
        health = 100 * alerts.health if alerts else None
        curves = {"rul": estimate.rul, "low": estimate.low, "high": estimate.high}
        ticks = self.measures.ticks(lives.time[readings])
        onsets = whole(self.measures.ticks(self.found.wear.onset))
        starts, told = np.searchsorted(readings, lives.offsets), {}
        for unit, (first, life) in enumerate(zip([0, *(self.latest[:-1] + 1)], self.latest)):
            own = slice(starts[first], starts[life + 1])
            told[lives.unit[life]] = {
                "steps": whole(np.diff(ticks[own], prepend=0)),
                "starts": (starts[first : life + 1] - own.start).tolist(),
                **{
                    key: packed(factor * values[own])
                    for key, values in curves.items()
                    if self.model.gives_rul
                },
                "health": None if health is None else whole(health[starts[life] : own.stop]),
                "onset": onsets[unit],
                "sensors": [
                    self._sensor(unit, sensor, readings[own], n == 0)
                    for n, sensor in enumerate(self._telling(unit))
                ],
            }
        return told

    def _readings(self) -> np.ndarray:
        """The readings to draw: evenly spread over each life, with its first and last.

        A unit's latest life gets most of them.
        """
        lives, points = self.lives, self.detail.points
        earlier = np.diff(self.latest, prepend=-1) - 1
        for_latest = np.minimum(
            lives.lengths[self.latest], np.where(earlier, 0.6 * points, points).astype(int)
        )
        counts = np.repeat((points - for_latest) // np.maximum(earlier, 1), earlier + 1)
        counts[self.latest] = for_latest
        counts = np.minimum(counts, lives.lengths)
        life = np.repeat(np.arange(len(lives)), counts)
        return lives.offsets[life] + (
            ranges(0 * counts, counts) * (lives.lengths[life] - 1) // np.maximum(counts[life] - 1, 1)
        )

    def _telling(self, unit: int) -> list[int]:
        """The sensors to show: those to blame, those gone silent, and those that moved most."""
        if self.model.columns.no_sensors:
            return []
        blamed = self.found.sensors[unit][self.found.gain[unit] > 0].tolist()
        silent = np.flatnonzero(self.found.silent[unit]).tolist()
        moved = np.argsort(-np.abs(self.found.wear.moved[unit]))[: self.detail.sensors].tolist()
        shown = [*dict.fromkeys([*blamed[:2], *silent[:1], *blamed, *silent, *moved])][: self.detail.sensors]
        return sorted(shown, key=lambda sensor: sensor not in blamed)

    def _sensor(self, unit: int, sensor: int, at: np.ndarray, first: bool) -> dict[str, Any]:
        lives, z, life, normal = self.lives, self.measured.z[sensor], self.latest[unit], self.model.normal
        own, digits = slice(lives.offsets[life], lives.offsets[life + 1]), 3 + self.detail.finely
        # A value that is merely far out is what an alert is about.
        far = bool(normal) and self.found.wear.shows[unit, sensor]
        values = np.where(
            np.isnan(z[at]) & ~(far & ~np.isin(self.raw[sensor, at], MARKERS)), np.nan, self.raw[sensor, at]
        )
        shown: dict[str, Any] = {"index": sensor, "y": packed(values, digits)}
        moves = np.fmax.reduce(values) > np.fmin.reduce(values)
        if normal and moves and not normal.totals[sensor] and (first or self.detail.finely):
            expected, fast, _ = self.measured.trace[:, at, sensor].astype(float)
            shown["expected"] = packed(expected, digits)
            if self.detail.finely:
                shown["away"] = packed(fast, 2)
        if len(gain := self.found.gain[unit][self.found.sensors[unit] == sensor]) and gain[0] > 0:
            shown["gain"] = rounded(gain[0] * self.measures.factor)
        if self.found.silent[unit, sensor]:
            heard = at[0] + np.flatnonzero(~np.isnan(z[at[0] : own.stop]))[-1:]
            shown["silent"] = whole(self.measures.ticks(lives.time[heard]))
        return shown
