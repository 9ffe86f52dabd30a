"""One row for each unit, or each part of it, from its current life."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.spilling import spilled
from rulray.core.threads import in_threads
from rulray.features.kernel import RECENT
from rulray.fleet.lives import Lives
from rulray.models.model import TrainedModel
from rulray.scoring.alerts import alert_columns, bearing_faults
from rulray.scoring.health import health_columns
from rulray.scoring.quantiles import quantile_columns
from rulray.scoring.settled import Settled
from rulray.scoring.status import status_columns
from rulray.scoring.usage import DailyAges, Usage, date_columns

VALUES_AT_ONCE = (
    50_000  # sensors' states; more would leave the CPU's cache, and fewer would pay for more calls
)
DRIFT = 1.0  # training deviations by which the whole fleet must have moved


@dataclass(frozen=True)
class ScoringOptions:
    """What a run of scoring can be asked for."""

    horizon: float | None = None
    explain: bool = False
    stale_after: float | None = None  # days
    threshold: float | None = None  # the risk at which a unit needs attention


@dataclass(frozen=True)
class Scored:
    rows: pa.Table  # the table's columns, `_day` and `_duty`
    levels: np.ndarray  # [2, sensors] the sum over units of their recent z-scores, and their number
    shares: Sequence[pd.DataFrame] = ()  # of the changes in risk since the last night

    @classmethod
    def join(cls, parts: list[Scored]) -> Scored:
        rows = pa.concat_tables((part.rows for part in parts), promote_options="default")
        shares = [frame for part in parts for frame in part.shares]
        return cls(rows, np.sum([part.levels for part in parts], 0), shares)

    @classmethod
    def gather(cls, parts: Iterable[Scored]) -> Scored:
        """As `join`, for a fleet whose rows may not fit into memory."""
        levels, shares = [], list[pd.DataFrame]()

        def rows() -> Iterator[pa.Table]:
            for part in parts:
                levels.append(part.levels)
                shares.extend(part.shares)
                yield part.rows

        return cls(spilled(rows()), np.sum(levels, 0), shares)

    def drift(self, model: TrainedModel) -> dict[str, object]:
        """How far the fleet's recent readings lie from the training fleet's, in its standard deviations."""
        total, count = self.levels
        shift = {name: round(t / c, 3) for name, t, c in zip(model.columns.sensors, total, count) if c}
        return {"drifted": [name for name, value in shift.items() if abs(value) > DRIFT], "shift": shift}


def readings_at_once(model: TrainedModel) -> int:
    """How many readings to answer in one batch."""
    return VALUES_AT_ONCE // len(model.columns.sensors)


def score_latest(
    model: TrainedModel, lives: Lives, options: ScoringOptions, start: Settled | None = None
) -> list[Scored]:
    """The row of each current life, in batches.

    With a `start` for each of them, `lives` are the current ones of one part, and go on from there.
    """

    def of_some(job: tuple[TrainedModel, Lives, slice]) -> Scored:
        part, current, some = job
        batch = current.consecutive(some)
        return score_readings(part, batch, batch.last, options, start and start.take(some))

    size, parts = (
        readings_at_once(model),
        model.split(lives if lives.current.all() else lives.select(lives.current)),
    )
    jobs = (
        (part, own, slice(first, first + size)) for part, own in parts for first in range(0, len(own), size)
    )
    return list(in_threads(of_some, jobs))


def score_readings(
    model: TrainedModel,
    lives: Lives,
    readings: np.ndarray,
    options: ScoringOptions,
    start: Settled | None = None,
) -> Scored:
    """A row for each of `readings` (rising indices), from its own life up to that reading and nothing later."""
    life, count = lives.life_of(readings), len(readings)
    histories = model.predictor.read(lives, readings, start.state if start else None)
    estimate, faults = model.estimate(lives, readings, options.horizon, histories), histories.faults()
    figures = estimate.columns() | quantile_columns(estimate.quantiles)
    if (retired := lives.current[life] & (lives.stopped_by[life] == "retired")).any():
        figures = {name: np.where(retired, np.nan, values) for name, values in figures.items()}
        figures["at_least"] = estimate.at_least & ~retired
    now = np.where(
        (readings == lives.last[life]) & lives.current[life], lives.last_seen[life], lives.time[readings]
    )
    duty = model.clock.duty(lives.age[readings], lives.time[readings] - histories.first_time)
    if model.clock.meter:  # its recent pace, over the readings that a night keeps
        back = np.maximum(readings - (RECENT - 1), lives.offsets[life])
        duty = model.clock.duty(
            lives.age[readings] - lives.age[back], lives.time[readings] - lives.time[back]
        )
    columns = {
        "unit": pa.array(lives.unit[life], pa.string()),
        "time": model.clock.to_arrow(now),
        **{name: pa.array(values, from_pandas=True) for name, values in figures.items()},
        **status_columns(model, lives, readings, faults),
        "age": lives.true_age(readings) * model.clock.units_per_step,
        "cap": np.full(count, float(model.cap)),
        "rul_unit": pa.repeat(model.clock.unit_name, count),
        "model": pa.repeat(model.id, count),
        "rests_on": pa.repeat(model.basis, count),
        "_day": lives.last_day[life],
        "_duty": duty,
    }
    if model.clock.has_dates:
        diary = DailyAges.up_to(model, lives, readings, now, start.diary if start else None)
        usage = Usage.recent(model, lives.age[readings], duty, now, diary)
        stopped = pd.notna(lives.stopped_by[life])
        columns |= date_columns(usage, model.cap, figures, stopped & lives.current[life])
    if model.columns.components:
        columns["component"] = pa.array(lives.component[life], pa.string())
    if modes := model.predictor.basis.modes:
        chances = histories.mode_chances()
        columns["mode"] = pa.array(np.array(modes)[chances.argmax(1)], pa.string(), mask=retired)
        columns["mode_probability"] = pa.array(chances.max(1), mask=retired)
    if options.horizon is not None:
        columns["horizon"] = np.full(count, float(options.horizon))
    if alerts := None if model.columns.no_sensors else histories.alerts():
        running = pd.isna(lives.stopped_by[life]) | ~lives.current[life]
        columns |= alert_columns(model, alerts, running, bearing_faults(model, alerts, lives, readings))
    if alerts and not model.gives_rul:
        columns["top_sensors"] = columns["alert_sensors"].fill_null("")
    elif not model.columns.no_sensors and (options.explain or (not model.gives_rul and lives.current.all())):
        columns |= health_columns(model, histories)
    return Scored(
        pa.table(columns), np.stack([np.nansum(faults.level, 0, float), (~np.isnan(faults.level)).sum(0)])
    )
