"""A night goes into the table, with the list of what changed since the night before."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, feather

from rulray.core.errors import RulrayError
from rulray.core.plain import plain
from rulray.core.sheets import without_formulas
from rulray.core.spilling import mapped, spilled
from rulray.core.storage import Content, Location
from rulray.decisions.causes import with_causes
from rulray.decisions.changes import CHANGES, compare, riskiest_first
from rulray.decisions.track_record import AlarmRule, check_threshold
from rulray.fleet.source import Fleet
from rulray.pipelines.audit import horizon_of, running_figures
from rulray.scoring import table as tables


def publish(
    table: Location, date: dt.date, rows: pa.Table, run: dict[str, Any], threshold: float | None = None,
    fleet: Fleet | None = None, shares: Sequence[pd.DataFrame] = (),
) -> dict[str, Any]:  # fmt: skip
    """Write a night's `complete` rows and its changes, and return the record of the run.

    With `fleet`, its work orders give the running figures. `shares` are as in `Scored`.
    """
    alarm = AlarmRule(
        horizon_of(rows.select(["horizon", "cap"]).to_pandas(), run), check_threshold(threshold)
    )
    changes, files = changes_in(table, date, rows, alarm, shares)
    audit = {"audit": plain(running_figures(table, fleet, rows, run, alarm))} if fleet else {}
    return tables.publish(table, date, rows, run | {"changes": changes} | audit, files)


def changes_in(
    table: Location, date: dt.date, rows: pa.Table, alarm: AlarmRule, shares: Sequence[pd.DataFrame] = ()
) -> tuple[dict[str, Any], dict[str, Content]]:
    """What the night's record says of its changes, and the files that go beside its rows."""
    before, found = memory_before(table, date, alarm), []
    earlier = max((night for night in tables.nights(table) if night < date), default=None)

    def memories() -> Iterator[pa.Table]:
        for frame in tables.frames(rows):
            known = (
                before.filter(pc.is_in(before["unit"], pa.array(frame.unit))).to_pandas() if before else None
            )
            listed, memory = compare(frame, known, alarm.horizon, alarm.threshold)
            found.append(with_causes(listed, frame, rows_before(table, earlier, listed), shares))
            yield pa.Table.from_pandas(memory, preserve_index=False)

    memory = mapped(partial(feather.write_feather, spilled(memories()), compression="uncompressed"))
    listed, content = riskiest_first(pd.concat(found)), pa.BufferOutputStream()
    listed.insert(0, "date", str(date))
    # pandas would take longer to write a long list than the units took to score.
    csv.write_csv(pa.Table.from_pandas(without_formulas(listed.round(4)), preserve_index=False), content)
    counts = {change: int((listed.change == change).sum()) for change in CHANGES}
    files = {tables.CHANGES: content.getvalue(), tables.MEMORY: memory}
    return vars(alarm) | counts | {"file": tables.CHANGES}, files


def rows_before(table: Location, night: dt.date | None, listed: pd.DataFrame) -> pd.DataFrame | None:
    """That night's rows of the units that are `listed`, if it can be read."""
    with contextlib.suppress(RulrayError):
        if night and len(listed):
            return tables.open_night(table, night, pa.array(listed.unit.unique(), pa.string()))[0]
    return None


def memory_before(table: Location, date: dt.date, alarm: AlarmRule) -> pa.Table | None:
    """The memory of the last night that got as far as listing its changes.

    Of a night from before there were such lists, the rows stand in, as though it had been the first.
    """
    for before in reversed([night for night in tables.nights(table) if night < date]):
        folder = table / f"date={before}"
        with contextlib.suppress(RulrayError, pa.ArrowException):
            return feather.read_table(pa.BufferReader((folder / tables.MEMORY).read_buffer()))
        with contextlib.suppress(RulrayError):
            rows, record = tables.open_night(table, before)
            if "changes" not in record or (folder / tables.CHANGES).exists():
                memory = compare(rows, None, alarm.horizon, alarm.threshold)[1]
                return pa.Table.from_pandas(memory, preserve_index=False)
    return None
