"""Predictions for a pandas frame, with no cluster."""

from __future__ import annotations

import datetime as dt
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.core.threads import in_threads
from rulray.fleet.clock import DAY, Night
from rulray.fleet.cutting import Cutter
from rulray.fleet.events import NO_EVENTS, Events
from rulray.fleet.lives import Lives
from rulray.fleet.records import Records, Source, read_records
from rulray.fleet.rows import to_rows
from rulray.models.model import TrainedModel
from rulray.readers.events import events_from_frame
from rulray.readers.logs import read_frame
from rulray.scoring.latest import Scored, ScoringOptions, readings_at_once, score_latest, score_readings
from rulray.scoring.orders import check_orders, mark_unordered
from rulray.scoring.requirements import ongoing_limits, remarks_on_records, require_records
from rulray.scoring.stale import mark_stale, newest_day, stale_after
from rulray.scoring.table import complete


def predict_frame(
    model: TrainedModel, frame: pd.DataFrame, every_reading: bool, options: ScoringOptions, events: pd.DataFrame | None,
    date: dt.date | None = None, units: Source = None, alarms: Source = None,
) -> pd.DataFrame:  # fmt: skip
    model.check_horizon(options.horizon)
    if every_reading and (options.explain or not (model.gives_rul or model.normal)):
        what = "explain" if options.explain else "A model of an earlier format that has seen no failure"
        raise RulrayError(f"{what} describes each unit's latest reading. Leave out every_reading.")
    clock, columns = model.clock, model.columns
    layout = model.layout.inherited(clock.kind)
    facts, raised = map(read_records(units, alarms, layout).get, ("units", "alarms"))
    require_records(model, facts, raised)
    log = read_frame(
        frame, replace(layout, facts=facts) if layout.waveform else layout, columns.numbers, columns.texts
    ).table
    if not log.num_rows:
        raise RulrayError("The frame has no readings. Give it at least one row.")
    columns.require(log.column_names, "The frame")
    with layout.remedies():
        rows = to_rows(log, clock.kind, "The frame", columns)
        orders = None if events is None else events_from_frame(events, layout)
        known = NO_EVENTS if orders is None else Events.from_table(orders, clock, layout.timezone, "events")
    night = Night(date, layout.timezone) if date else None
    records = Records.of(facts, raised, clock, layout.timezone, orders, night)
    if model.compares_units and model.predictor.tracker:
        records = replace(records, levels=model.predictor.tracker.panel(rows).levels())
    cutter = Cutter(columns, clock, known, night=night, limits=ongoing_limits(model), records=records)
    table, unmatched = check_orders(
        (_every_reading if every_reading else _latest)(model, cutter, rows, options),
        orders,
        "events",
        whole=False,
    )
    table = mark_unordered(table, model) if orders is None else table
    if unmatched:
        warnings.warn(f"events has work orders for units with no readings: {some(unmatched)}", stacklevel=3)
    for remark in remarks_on_records(model, records, orders, table):
        warnings.warn(remark, stacklevel=3)
    return complete(table, ranked=not every_reading).to_pandas(use_threads=False)


def _lives(cutter: Cutter, rows: pa.Table) -> Lives:
    lives = cutter.cut(rows)
    if not len(lives):
        raise RulrayError("The frame has no readings up to that date. Give a later one.")
    return lives


def _latest(model: TrainedModel, cutter: Cutter, rows: pa.Table, options: ScoringOptions) -> pa.Table:
    """The row of each unit's current life.

    With no date, a frame that ends in the past is a question about that time, and not about tonight.
    """
    clock, night, newest = model.clock, cutter.night or Night.tonight(model.layout.timezone), None
    events = cutter.events
    if not cutter.night and (clock.has_dates or "_day" in rows.column_names):
        days = rows["time"].to_numpy() / DAY if clock.has_dates else rows["_day"].to_numpy()
        if night.day + clock.has_dates - (end := newest_day(days, clock)) > stale_after(clock):
            newest = end
            events = events.select(events.failed | (events.time < (end + 1) * DAY) | (not clock.has_dates))
    lives = _lives(replace(cutter, events=events, night=night), rows)
    scored = Scored.join(score_latest(model, lives, options))
    return mark_stale(scored.rows, clock, night if newest is None else None, newest=newest)


def _every_reading(model: TrainedModel, cutter: Cutter, rows: pa.Table, options: ScoringOptions) -> pa.Table:
    lives = _lives(cutter, rows)
    parts = model.split(replace(lives, current=np.zeros(len(lives), bool)))
    batches = ((part, batch) for part, own in parts for batch in own.batches(readings_at_once(model)))
    scored = in_threads(lambda job: score_readings(*job, np.arange(len(job[1].time)), options), batches)
    return Scored.join(list(scored)).rows
