"""The nights that were published, against the work orders that followed them."""

from __future__ import annotations

import datetime as dt
import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.core.stored import from_record
from rulray.decisions.costs import Costs
from rulray.decisions.endings import follow_orders
from rulray.decisions.plan import plan_night
from rulray.decisions.track_record import AlarmRule, judged, track_record
from rulray.fleet.clock import Night
from rulray.fleet.source import Fleet
from rulray.models.judge import usual_horizon_of
from rulray.readers.layout import NONE, Layout
from rulray.scoring import table as tables
from rulray.scoring.history import History, figures_of, kind_of_time, thinned

MOST_ROWS = 2_000_000  # beyond that, nights are taken at even intervals
# The running figures must not slow a night down.
RUNNING_DAYS, RUNNING_NIGHTS, RUNNING_ROWS = 365, (12, 60), 100_000
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Period:
    """From the first date to the last, both included. None leaves that end open."""

    start: dt.date | None = None
    end: dt.date | None = None

    def __post_init__(self) -> None:
        if self.start and self.end and self.start > self.end:
            raise RulrayError(f"--from {self.start} is after --to {self.end}. Swap them.")

    def holds(self, date: dt.date) -> bool:
        return (self.start or date) <= date <= (self.end or date)


def read_history(table: Location, period: Period, costs: Costs) -> tuple[History, dict[str, Any]]:
    """The table's nights, each with its plan at these costs; and the record of the latest."""
    every = tables.nights(table)
    if not every:
        raise RulrayError(f"{table} holds no RUL table. Check the path, or run `rulray score`.")
    dates = [date for date in every if period.holds(date)]
    if not dates:
        raise RulrayError(
            f"{table} has no night in that period. Its nights run from {every[0]} to {every[-1]}."
        )
    rows, record = tables.open_night(table, dates[-1])
    taken, nights = thinned(dates, max(MOST_ROWS // len(rows), 2)), [_planned(rows, record, dates[-1], costs)]
    if len(taken) < len(dates):
        log.warning(f"The table is large, so {len(taken)} of its {len(dates)} nights are taken.")
    for date in reversed(taken[:-1]):
        earlier, its = tables.open_night(table, date)
        if its["rul_unit"] != record["rul_unit"]:
            raise RulrayError(
                f"{table} gives RUL in {its['rul_unit']} on {date}, and later in {record['rul_unit']}. "
                "Audit each stretch by itself, with --from and --to."
            )
        nights.append(_planned(earlier, its, date, costs))
    return History.of(nights, record, kind_of_time(rows)), record


def _planned(rows: pd.DataFrame, record: dict[str, Any], date: dt.date, costs: Costs) -> pd.DataFrame:
    keys, night = tables.key_columns(rows), figures_of(rows, date)
    if not (night.running & night.rul.notna()).any():
        return night.assign(service_in=np.nan)
    return night.merge(plan_night(rows, record, costs)[[*keys, "service_in"]], "left", on=keys)


def horizon_of(rows: pd.DataFrame, record: dict[str, Any]) -> float:
    """A night's own, or else the usual one for its model."""
    if rows.horizon.notna().any():
        return float(rows.horizon.max())
    cap, clock = float(np.nan_to_num(rows.cap.max())) or 1.0, record.get("clock", {"step": 0, "unit": 1})
    return usual_horizon_of(record.get("typical_life") or 2 * cap, clock["step"] / clock["unit"], cap)


def layout_of(record: dict[str, Any]) -> Layout:
    """The layout by which that night read its files, so that the same work orders need no flags."""
    return from_record(Layout, record.get("layout", {}))


def audit(
    history: History, events: pa.Table | None, where: str, alarm: AlarmRule, costs: Costs
) -> dict[str, Any]:
    has_rul = history.rows.rul.notna().any()
    if events is None and has_rul and not history.logs_failures:
        raise RulrayError(
            "The table does not show how its units' lives ended. Give the work orders with --events."
        )
    named, units = (
        pd.Index([] if events is None else events["unit"].to_pandas()).unique(),
        history.rows.unit.unique(),
    )
    unmatched = sorted(named.difference(units))
    if len(named) and len(unmatched) == len(named):
        raise RulrayError(
            f"{where}: none of its units ({some(unmatched)}) is in the table ({some(units)}). Spell them alike."
        )
    if unmatched:
        log.warning("%s has work orders for units that are not in the table: %s", where, some(unmatched))
    if has_rul and alarm.horizon > history.rows.cap.max():
        raise RulrayError(
            f"The horizon is {alarm.horizon:g}, and the table sees {history.rows.cap.max():g} "
            f"{history.clock.unit_name} ahead. Give a shorter one."
        )
    follow = partial(
        follow_orders,
        events=events,
        where=where,
        night=Night.tonight(history.timezone),
        horizon=alarm.horizon,
    )
    return judged(history, follow, alarm, costs) | {"unmatched_events": unmatched[:100]}


def running_figures(
    table: Location, fleet: Fleet, scored: pa.Table, run: dict[str, Any], alarm: AlarmRule
) -> dict[str, Any] | None:
    """For tonight's record: how the model in use has done over the last year. None if there is nothing to judge."""
    assert fleet.night
    if fleet.events is None and not fleet.limits and fleet.layout.failure_column in (None, NONE):
        return None
    today, nights = fleet.night.date, []
    dates = [date for date in tables.nights(table) if 0 < (today - date).days <= RUNNING_DAYS]
    dates = thinned(dates, int(np.clip(RUNNING_ROWS // len(scored), *RUNNING_NIGHTS)))
    share = min(RUNNING_ROWS / len(scored) / (len(dates) + 1), 1)
    # By a hash of their names, so that every night takes the same units.
    hashes = (
        pd.util.hash_pandas_object(part.unit, index=False) for part in tables.frames(scored.select(["unit"]))
    )
    scored = scored.filter(np.concatenate([each <= share * 2.0**64 for each in hashes]))
    rows = scored.to_pandas()
    for date in reversed(dates):
        try:
            earlier, record = tables.open_night(table, date, pc.unique(scored["unit"]) if share < 1 else None)
        except RulrayError as error:  # tonight's table matters more
            log.warning("The running figures leave out a night. %s", error)
            continue
        if record["model"] == run["model"]:
            nights.append(figures_of(earlier, date))
    history = (
        History.of([*nights, figures_of(rows, today)], run, kind_of_time(rows)).with_rul if nights else None
    )
    if not history:
        return None
    followed = follow_orders(history, fleet.events, fleet.events_name, fleet.night, alarm.horizon)
    return track_record(followed, alarm, None) | {"share_of_units": share} if len(followed.rows) else None
