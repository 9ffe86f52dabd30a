"""Gathering a fleet report: every unit's row, the plan, what changed, and then the units' histories."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.core.plain import plain
from rulray.core.storage import Location
from rulray.decisions.attribution import LastNight
from rulray.decisions.causes import with_causes
from rulray.decisions.changes import compare, risk_within
from rulray.decisions.costs import Costs
from rulray.decisions.demand import Periods, demand
from rulray.decisions.plan import plan_night
from rulray.decisions.saved_plan import planned_for, read_plan
from rulray.decisions.track_record import AlarmRule, check_threshold
from rulray.fleet.clock import Night
from rulray.fleet.events import NO_EVENTS, Events
from rulray.fleet.lives import Lives
from rulray.fleet.source import Fleet
from rulray.models.model import TrainedModel
from rulray.pipelines.lives import map_lives
from rulray.pipelines.publishing import memory_before, rows_before
from rulray.pipelines.score import Scorer, for_scoring, score, with_levels
from rulray.pipelines.spectra import spectra
from rulray.reports.fleet import BESIDE, FleetReport
from rulray.reports.measures import Measures
from rulray.reports.units import HistoryDetail, histories
from rulray.scoring import table as tables
from rulray.scoring.health import effects
from rulray.scoring.latest import Scored, ScoringOptions
from rulray.scoring.scales import usual_horizon
from rulray.scoring.stale import mark_stale

PERIODS = 6  # of demand
PROBED_UNITS, PROBED_SENSORS = 200, 40  # in the sensitivity analysis


@dataclass(frozen=True)
class ReportRequest:
    table: Location | None = None  # whose last night to compare with
    plan: pd.DataFrame | None = None  # to show in place of one made with the default costs
    history: tuple[str, ...] = ()  # units that get one, however large the fleet
    since: dt.date | None = None  # the night to compare with, in place of the last


def report(model: TrainedModel, fleet: Fleet, request: ReportRequest = ReportRequest()) -> tuple[bytes, int]:
    """The page, and the number of units."""
    fleet = with_levels(model, for_scoring(model, fleet))
    assert fleet.night
    night, alarm = fleet.night.date, _alarm(model, request.table)
    since, before, rows_then = _night_before(model, fleet, request, alarm)
    scored, run, shares = score(Scorer(model, ScoringOptions(), last_night=before), fleet)
    rows = scored.to_pandas()
    if unknown := set(request.history).difference(rows.unit):
        raise RulrayError(
            f"--history: {fleet.name} has no unit {some(sorted(unknown))}. It has {some(rows.unit)}."
        )
    changes = (since, _changes(rows, before, rows_then, shares)) if before else None
    given = request.plan
    plan = planned_for(
        rows, read_plan(plan_night(rows, run | {"date": str(night)}, Costs())) if given is None else given
    )
    needed = _demand(rows.assign(service_in=plan.due_in), run)
    rows = rows.assign(
        label=_labels(rows),
        risk=pd.Series(risk_within(rows, alarm.horizon)).where(rows.stopped_by.isna()),
        wanted=rows.unit.isin(request.history),
        stopped=rows.stopped_by.notna(),
    )
    rows = rows.join(plan.drop(columns="age"))
    # A unit that has long been silent has most likely been taken out, whatever its last readings said.
    silent = rows.status.str.contains("stale") & ~rows.status[~rows.stopped].str.contains("stale").all()
    at_risk = rows.risk >= alarm.threshold
    can_wait = ~(rows.urgent.eq(True) & at_risk)
    order = {"silent": silent, "can_wait": can_wait, "safe": -rows.risk.round(4)}
    rows = rows.assign(**order, alert=rows.alert & ~silent, attention=at_risk & ~silent)
    rows = rows.sort_values(["stopped", *order, "rul_low", "rul", "health", "label"], ignore_index=True)
    page = FleetReport(Location(fleet.name).name, model, night, rows, alarm)

    told, detail = page.told
    # Where a counter starts again, the orders' own times are not those of the lives.
    orders = fleet.cutter(model.columns, model.clock).events if model.clock.has_dates else NO_EVENTS
    probed = told.label[~told.stopped & told.rul.notna()][:PROBED_UNITS]
    tell = partial(_tell, model, pd.Index(told.label), pd.Index(probed), orders, page.measures, detail)
    parts = list(map_lives(fleet, model.columns, model.clock, tell))
    moved = pd.Series(sum(part[1] for part in parts) / max(len(probed), 1), model.columns.sensors)
    content = page.page(
        {label: history for part, _ in parts for label, history in part.items()},
        changes,
        spectra=spectra(model, fleet, told[told.alert | told.attention | told.wanted], page.measures),
        drifted=run["drift"]["drifted"][:20],
        plan=None if given is None else given.attrs["name"].rpartition("/")[2],
        demand=[
            own | {name: page.measures.factor * own[name] for name in ("start", "end")} for own in needed
        ],
        sensitivity=list((page.measures.factor * moved[moved > 0]).nlargest(15).items()),
    )
    return content, rows.unit.nunique()


def _demand(rows: pd.DataFrame, run: dict[str, Any]) -> list[dict[str, Any]]:
    """The demand for spares, as far as the default plan reaches.

    There is none from a model that does not know the fleet's lives.
    """
    period = float(f"{run['time_scale'] / 2 / PERIODS:.2g}")
    with contextlib.suppress(RulrayError):
        return list(
            plain(
                demand(rows, run, Periods(PERIODS * period, period), Costs(), 0.95)[0]
                .round(2)
                .to_dict("records")
            )
        )
    return []


def _labels(rows: pd.DataFrame) -> pd.Series:
    return rows.unit + BESIDE + rows.component if "component" in rows else rows.unit


def _tell(
    model: TrainedModel, wanted: pd.Index, probed: pd.Index, orders: Events, measures: Measures, detail: HistoryDetail,
    lives: Lives,
) -> tuple[dict[str, dict[str, Any]], np.ndarray]:  # fmt: skip
    """The histories, and [sensors] how far in all the RUL of `probed` moves when each is put back to its baseline."""
    told: dict[str, dict[str, Any]] = {}
    moved = np.zeros(len(model.columns.sensors))
    for part, own in model.split(lives):
        name = own.component[0]
        suffix = BESIDE + name if name else ""
        labels = pd.Index(own.unit + suffix)
        if len(ends := own.select(own.current & labels.isin(probed))):
            read = part.predictor.read(ends, ends.last)
            tried = np.argsort(-np.abs(read.wear().moved), axis=1)[:, :PROBED_SENSORS]
            np.add.at(moved, tried, np.abs(effects(part, read, tried)))
        own_orders = orders.of_component(name) if name else orders
        found = histories(part, own.select(labels.isin(wanted)), own_orders, measures, detail)
        told |= {unit + suffix: history for unit, history in found.items()}
    return told, moved


def _alarm(model: TrainedModel, table: Location | None) -> AlarmRule:
    """The alarm rule of the table's nights, so that the page raises the same units as they do."""
    if table and (changes := tables.read_night(table)[1].get("changes")):
        return AlarmRule(changes["horizon"], changes["threshold"])
    return AlarmRule(usual_horizon(model), check_threshold(None))


def _night_before(
    model: TrainedModel, fleet: Fleet, request: ReportRequest, alarm: AlarmRule
) -> tuple[dt.date, LastNight | None, Callable[[pd.DataFrame], pd.DataFrame | None]]:
    """The night to compare with, its memory, and a function that gives its rows of some units.

    With no table, that night is scored afresh.
    """
    assert fleet.night
    day, table, memory, rows = dt.timedelta(days=1), request.table, None, None
    since = request.since or fleet.night.date - day
    if since >= fleet.night.date:
        raise RulrayError(
            f"--since is {since}, and the report is for {fleet.night.date}. Give an earlier day."
        )
    if table:
        since = max((night for night in tables.nights(table) if night <= since), default=since)
        memory = memory_before(table, since + day, alarm)
        return since, LastNight(memory, alarm) if memory else None, partial(rows_before, table, since)
    if model.clock.has_dates or fleet.days:
        before = replace(fleet, night=Night(since, fleet.night.timezone))
        with contextlib.suppress(RulrayError):  # it may have had no readings yet
            scored = Scored.join(
                list(map_lives(before, model.columns, model.clock, Scorer(model, ScoringOptions())))
            )
            rows = tables.complete(mark_stale(scored.rows, model.clock, before.night)).to_pandas()
            memory = pa.Table.from_pandas(compare(rows, None, alarm.horizon, alarm.threshold)[1])
    return since, LastNight(memory, alarm) if memory else None, lambda _: rows


def _changes(
    rows: pd.DataFrame, before: LastNight, rows_then: Callable[[pd.DataFrame], pd.DataFrame | None],
    shares: Sequence[pd.DataFrame],
) -> pd.DataFrame:  # fmt: skip
    """What has changed since the night `before`, with the lives that have ended."""
    memory = before.memory.to_pandas()
    changes = compare(rows, memory, before.alarm.horizon, before.alarm.threshold)[0]
    changes = with_causes(changes, rows, rows_then(changes), shares)
    was = memory.set_index(_labels(memory)).reindex(_labels(rows)).set_index(rows.index)
    ended = was.risk.notna() & (rows.stopped_by.notna() | (rows.age < was.age))
    changes = pd.concat([rows.loc[ended, tables.key_columns(rows)].assign(change="life_ended"), changes])
    return changes.assign(label=_labels(changes))
