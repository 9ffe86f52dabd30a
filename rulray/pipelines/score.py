"""A model and a fleet to one night of the RUL table."""

from __future__ import annotations

import datetime as dt
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import some
from rulray.core.storage import Location
from rulray.core.stored import to_record
from rulray.decisions.attribution import LastNight
from rulray.decisions.track_record import AlarmRule, check_threshold
from rulray.engine.data import map_rows
from rulray.features.peers import Panel
from rulray.features.state import State
from rulray.fleet.lives import Lives
from rulray.fleet.source import Fleet
from rulray.models.model import TrainedModel
from rulray.pipelines.lives import map_lives
from rulray.pipelines.publishing import memory_before
from rulray.scoring.latest import Scored, ScoringOptions, score_latest
from rulray.scoring.orders import check_orders, mark_unordered
from rulray.scoring.requirements import ongoing_limits, remarks_on_records
from rulray.scoring.scales import time_scale, typical_life, usual_horizon
from rulray.scoring.stale import mark_stale
from rulray.scoring.table import complete
from rulray.scoring.unread import with_unread

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scorer:
    model: TrainedModel
    options: ScoringOptions
    gpus: float = 0  # the share of one that each task reserves
    unread: bool = True  # units that have only work orders get rows too
    last_night: LastNight | None = None  # with it, each change in risk is split into its causes

    @cached_property
    def placed(self) -> TrainedModel:
        """The model, or in a task that has a GPU a copy on that."""
        return self.model.on("cuda") if self.gpus else self.model

    def __call__(self, lives: Lives) -> Scored:
        return self.with_shares(Scored.join(score_latest(self.placed, lives, self.options)), lives)

    def with_shares(self, scored: Scored, lives: Lives, start: State | None = None) -> Scored:
        """`scored`, with what moved the risks of these `lives` since the last night."""
        if not self.last_night:
            return scored
        return replace(scored, shares=self.last_night.shares(self.placed, scored.rows, lives, start))


class ScoredNight(NamedTuple):
    rows: pa.Table  # `complete`
    record: dict[str, Any]  # of the run
    shares: Sequence[pd.DataFrame] = ()  # as in `Scored`


def for_scoring(model: TrainedModel, fleet: Fleet) -> Fleet:
    """The fleet with the model's limits, so that its lives end as those in training did."""
    return replace(fleet, limits=ongoing_limits(model, fleet.limits))


def last_night(
    table: Location, date: dt.date, model: TrainedModel, options: ScoringOptions
) -> LastNight | None:
    """What the scoring of `date` needs of the table's night before, if there is one."""
    alarm = AlarmRule(options.horizon or usual_horizon(model), check_threshold(options.threshold))
    memory = memory_before(table, date, alarm) if model.gives_rul else None
    return LastNight(memory, alarm) if memory else None


def score(scorer: Scorer, fleet: Fleet) -> ScoredNight:
    began, model = time.monotonic(), scorer.model
    fleet = with_levels(model, for_scoring(model, fleet))
    scored = Scored.gather(map_lives(fleet, model.columns, model.clock, scorer, scorer.gpus))
    return conclude(scorer, fleet, scored, began, {})


def _least_healthy(rows: pa.Table) -> list[str]:
    worn = rows.select(["unit", "health"]).filter(pc.is_valid(rows["onset"]))
    worn = worn.sort_by([("health", "ascending"), ("unit", "ascending")])
    return list(worn["unit"].slice(0, 5).to_pylist())


def _lifetimes(model: TrainedModel) -> dict[str, Any]:
    return {
        "typical_life": typical_life(model),
        "lifetimes": model.training.get("lifetimes"),
        "failures": model.training["failures"],
    }


def conclude(
    scorer: Scorer, fleet: Fleet, scored: Scored, began: float, inputs: dict[str, Any]
) -> ScoredNight:
    """The complete rows, with what can be said only of the whole fleet."""
    model = scorer.model
    # An imported fleet's own orders were checked then, and may be for units that begin after this night.
    given = fleet.events if fleet.events_name != fleet.name else None
    whole = bool(fleet.night and fleet.night.latest)
    rows, unmatched = check_orders(scored.rows, given, fleet.events_name, whole)
    if scorer.unread:
        rows = with_unread(rows, model, fleet.cutter(model.columns, model.clock), scorer.options)
    rows = mark_stale(rows, model.clock, fleet.night, scorer.options.stale_after)
    if fleet.events is None and not fleet.run_to_failure:
        rows = mark_unordered(rows, model)
    if unmatched:
        log.warning("%s has work orders for units with no readings: %s", fleet.events_name, some(unmatched))
    for remark in remarks_on_records(model, fleet.records(model.clock), fleet.events, rows):
        log.warning(remark)
    conflicting = pc.match_substring(rows["status"], "conflicting_rows")
    conflicts = rows.select(["unit", "detail"]).filter(conflicting).slice(0, 10).to_pylist()
    listed = {
        "source": fleet.name,
        "files": len(fleet.files),
        "bytes": fleet.size,
        "listing": fleet.fingerprint,
    }
    record = {
        "model": model.id,
        "model_location": model.location,
        "rul_unit": model.clock.unit_name,
        "clock": to_record(model.clock),
        "layout": to_record(fleet.layout),
        "limits": [str(limit) for limit in fleet.limits],
        "cap": model.cap,
        "time_scale": time_scale(model),
        **_lifetimes(model),
        **(
            {"components": {name: _lifetimes(model.of_part(name)) for name in model.parts}}
            if model.parts
            else {}
        ),
        "inputs": listed | inputs | {"events": fleet.events_name if fleet.events is not None else None},
        "drift": scored.drift(model),
        "conflicts": {row["unit"]: row["detail"] for row in conflicts},
        **({} if model.gives_rul else {"least_healthy": _least_healthy(rows)}),
        "unmatched_events": unmatched[:100],
        "seconds": round(time.monotonic() - began, 2),
    }
    return ScoredNight(complete(rows), record, scored.shares)


def panels_of(model: TrainedModel, fleet: Fleet) -> list[Panel]:
    """The readings by which units are compared, for each batch of files."""
    assert model.predictor.tracker
    read = fleet.reader(model.columns, model.clock).read
    return list(map_rows([partial(read, batch) for batch in fleet.batches], model.predictor.tracker.panel))


def with_levels(model: TrainedModel, fleet: Fleet) -> Fleet:
    """The fleet with what all its units read at each time, if the model compares each unit with the rest."""
    if not model.compares_units or fleet.levels is not None or not (panels := panels_of(model, fleet)):
        return fleet
    return replace(fleet, levels=Panel.join(panels).levels())
