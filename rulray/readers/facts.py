"""Records kept beside the logs: facts about each unit, and alarms."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.readers.cells import read_sheet
from rulray.readers.dates import is_dated
from rulray.readers.frames import frame_sheet
from rulray.readers.header import drop_non_unit_rows
from rulray.readers.keys import assign_roles, read_keys
from rulray.readers.layout import Layout
from rulray.readers.numbers import Numbers, as_categories, as_units
from rulray.readers.roles import UNITS, NoTimeError, Roles, unit_column, word
from rulray.readers.sheet import Sheet, TwoWaysError, find, first, flags
from rulray.readers.times import read_days
from rulray.readers.trust import without_markers

if TYPE_CHECKING:
    import pandas as pd

AGE_AT_START = "age_at_start"
_ALARMS = ("alarm", "error", "fault", "event", "status")
# In order of preference.
ALARM_CODES = (
    "code",
    *(noun + end for end in ("code", "id", "no", "number", "") for noun in _ALARMS),
    "message",
)
_RECORD_TIMES = ("failuretime", "failuredate", "failedat", "failedon", "failurecycle", "eventdate")


def read_record_sheet(location: Location, layout: Layout, telltales: Collection[str]) -> Sheet:
    """A file that comes with the logs of `layout`, whose sheet is none of its business."""
    return read_sheet(location, replace(layout, sheet=None), telltales)


def record_layout(layout: Layout, names: Sequence[str]) -> Layout:
    """The logs' layout, with their column names only where this file has them too."""
    has_time = layout.time and (
        find(names, layout.time) or all(find(names, n) for n in layout.time.split(","))
    )
    return replace(
        layout,
        unit=find(names, layout.unit),
        time=layout.time if has_time else None,
        tag=None,
        value=None,
        unit_pattern=None,
        settled={name: value for name, value in layout.settled.items() if name != "time"} | {"counts": "yes"},
    )


def record_roles(sheet: Sheet, layout: Layout) -> tuple[Sheet, Roles]:
    """The roles of a record's columns. Unlike a log, a record must have a column for the unit and one for the time."""
    names = list(sheet.columns)
    if not layout.time:
        layout = replace(layout, time=next((name for name in names if word(name) in _RECORD_TIMES), None))
    try:
        sheet, roles = assign_roles(sheet, layout)
    except NoTimeError:
        roles = Roles(unit_column(sheet.source, names, layout), ())
    if roles.unit is None or not roles.time:
        role = "time" if roles.unit else "unit"
        raise RulrayError(
            f"{sheet.source} needs the columns unit and time. It has {some(names, 8)}. "
            f"Rename the {role} column. Or name it with --{role}."
        )
    return sheet, replace(roles, tag=None, value=None)


def _sheet(source: Location | pd.DataFrame, layout: Layout, what: str, telltales: Collection[str]) -> Sheet:
    if isinstance(source, Location):
        return read_record_sheet(source, layout, telltales)
    return replace(frame_sheet(source, layout), source=what)


def read_alarms(source: Location | pd.DataFrame, layout: Layout) -> pa.Table:
    """The alarms: `unit`, `time` (typed as in a log) and `code` (string, never null), in the file's order."""
    with layout.remedies():
        sheet = _sheet(source, layout, "alarms", ALARM_CODES)
        layout = record_layout(layout, list(sheet.columns))
        sheet, roles = record_roles(sheet, layout)
        others = [name for name in sheet.columns if name not in roles.columns]
        named = [name for code in ALARM_CODES for name in others if word(name) == code]
        if not named and len(others) != 1:
            raise RulrayError(
                f"{sheet.source} needs the columns unit, time and code. It has {some(sheet.columns, 8)}. "
                "Name the alarm's column code."
            )
        keyed, name = read_keys(sheet, roles, layout), (named or others)[0]
        codes = as_categories(keyed.sheet, name)
        if codes.null_count:
            row = keyed.sheet.rows[first(codes.is_null())]
            raise RulrayError(f"{sheet.source}, row {row}: {name} is missing. Fill it in or remove the row.")
        return pa.table({"unit": keyed.unit, "time": keyed.time, "code": codes})


def read_unit_facts(
    source: Location | pd.DataFrame,
    layout: Layout,
    numbers: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> pa.Table:
    """A row for each unit: `unit`, then every other column as float64 or string, with null where missing.

    Columns among `numbers` and `categories` get that type and spelling. `age_at_start` is a number from 0.
    """
    with layout.remedies():
        sheet = _sheet(source, layout, "units", UNITS | {word(AGE_AT_START)})
        names = list(sheet.columns)
        # A table of machines often has their serial numbers too, and starts with its key.
        usual = [name for name in names if word(name) in UNITS]
        wanted = find(names, layout.unit) or find(names, "unit") or next(iter(usual), None)
        unit = unit_column(sheet.source, names, Layout(unit=wanted))
        if unit is None:
            raise RulrayError(f"{sheet.source} has no unit column. It has {some(names, 8)}. Name one unit.")
        sheet = drop_non_unit_rows(sheet, unit)
        columns, reader = {"unit": as_units(sheet, unit)}, Numbers(sheet, layout)
        if columns["unit"].null_count:
            row = sheet.rows[first(columns["unit"].is_null())]
            raise RulrayError(f"{sheet.source}, row {row}: {unit} is missing. Fill it in or remove the row.")
        for name in (name for name in names if name != unit):
            number = AGE_AT_START if word(name) == word(AGE_AT_START) else find(numbers, name)
            spelling = (
                number or find(categories, name) or (f"{name}_column" if word(name) == "unit" else name)
            )
            values = None if spelling in categories else reader.read(name, force=bool(number))
            if values is None:
                columns[spelling] = _category(sheet, name, layout)
                continue
            values = without_markers(sheet, name, values, layout)
            columns[spelling] = pc.if_else(pc.is_nan(values), None, values)
            if spelling == AGE_AT_START and flags(pc.less(values, 0)).any():
                raise sheet.fault(name, first(pc.less(values, 0)), "is not an age. Write 0 or more.")
    facts = pa.table(columns).group_by(list(columns), use_threads=False).aggregate([])
    counts = pc.value_counts(facts["unit"])
    if twice := counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist():
        raise RulrayError(f"{sheet.source} has different rows for the unit {some(twice)}. Keep one for each.")
    return facts


def _category(sheet: Sheet, name: str, layout: Layout) -> pa.Array:
    """A date is one category however a spreadsheet spells it."""
    with contextlib.suppress(TwoWaysError):
        if is_dated(sheet.columns[name]) and (days := read_days(sheet, name, layout)) is not None:
            return days.cast(pa.string())
    return as_categories(sheet, name)
