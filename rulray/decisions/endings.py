"""How the lives of a table's units ended: by the work orders, and by what the nights themselves show."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import some
from rulray.decisions.followup import FollowUp, follow_up
from rulray.fleet.clock import Night
from rulray.fleet.events import NO_EVENTS, Events, part_keys
from rulray.scoring.history import History
from rulray.scoring.table import key_columns

MOST_UNPLACED = 0.1  # of the failures; with more that fit no part, the outcomes cannot show drift
log = logging.getLogger(__name__)


def follow_orders(
    history: History, events: pa.Table | None, where: str, night: Night, horizon: float
) -> FollowUp:
    every = NO_EVENTS if events is None else Events.from_table(events, history.clock, history.timezone, where)
    seen = history.rows.groupby("unit").time.max()

    def frame(events: Events) -> pd.DataFrame:
        ends = events.endings(seen.index.to_numpy(), seen.to_numpy(), history.clock, night)[1]
        return pd.DataFrame({"unit": pd.array(ends.unit, "str"), "time": ends.time, "failed": ends.failed})

    parts = history.rows.component.unique().tolist() if "component" in history.rows else []
    each = [frame(every.of_component(name)).assign(component=name) for name in parts] or [frame(every)]
    endings = pd.concat(each, ignore_index=True)
    if history.logs_failures:
        endings = pd.concat([endings, _shown(history, endings)], ignore_index=True)
        history = replace(
            history, rows=history.rows.assign(running=history.rows.running & (history.rows.rul_high != 0))
        )
    followed = follow_up(history, endings, horizon)
    since = every.select(every.time >= history.rows.time.min())
    return replace(followed, doubt=_unplaced(since, parts, where)) if parts else followed


def _unplaced(events: Events, parts: list[str], where: str) -> str:
    """Warns of work orders that fit none of the parts. Says so too if the outcomes then cannot be relied on."""
    unplaced = ~part_keys(events.component).isin(part_keys(np.array(parts)))
    unknown, unnamed = unplaced & (events.component != ""), events.failed & (events.component == "")
    faults = {
        f"{unknown.sum():,} work orders are for {some(sorted(set(events.component[unknown])))}, which the table does "
        "not have, and are left out": unknown.any(),
        f"{unnamed.sum():,} failures name no part, and count as failures of every part": unnamed.any(),
    }
    text = (
        f"in {where}, {', and '.join(filter(faults.get, faults))}. Name each one's part: {some(parts, 32)}."
    )
    if any(faults.values()):
        log.warning(f"I{text[1:]}")
    return text if (unplaced & events.failed).sum() > MOST_UNPLACED * events.failed.sum() else ""


def _shown(history: History, ordered: pd.DataFrame) -> pd.DataFrame:
    """Failures that the readings record. A unit is then down or at its limit, or has begun a life with no order.

    Between two nights, a failure is put halfway from the unit's last sound reading to when it had surely failed.
    """
    keys, clock = key_columns(history.rows), history.clock
    rows = history.rows.sort_values([*keys, "night"], ignore_index=True)
    rows["down"] = rows.failed_now | (rows.rul_high == 0)
    before = rows.groupby(keys)[["time", "age", "down"]].shift()
    renewed, was_down = rows.age < before.age, before.down.eq(True)
    surely = np.maximum(
        rows.time - renewed * (rows.age * clock.unit + clock.step), before.time.fillna(-np.inf)
    )
    steps = np.ceil((surely - before.time.fillna(surely)) / 2 / clock.step - 1e-9)
    found = rows[keys].assign(since=before.time.fillna(surely), until=rows.time, failed=True)
    found["time"] = found.since + steps * clock.step
    # A life that was seen down and is renewed later has failed once. What lies between is no life.
    found = pd.concat([found[(rows.down | renewed) & ~was_down], found[was_down & rows.down & renewed]])
    pairs = found.reset_index(names="row").merge(ordered, on=keys, suffixes=("", "_ordered"))
    explains = pairs.time_ordered.between(pairs.since, pairs.until + clock.step)
    explains &= pairs.failed_ordered | ~rows.down[pairs.row].to_numpy()
    return found.drop(pairs.row[explains].unique())[[*keys, "time", "failed"]]
