"""A file with no unit column that may yet hold several units."""

from __future__ import annotations

import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.readers.keys import rising_times
from rulray.readers.layout import Layout
from rulray.readers.roles import Roles
from rulray.readers.sheet import Sheet


class RepeatedTimeError(RulrayError):
    """A unit has different rows for one time."""


def separate_units(sheet: Sheet, table: pa.Table, layout: Layout, roles: Roles) -> pa.Table:
    """Tell the units in a file that names none.

    Where a counter starts again, a new unit does, if the layout has settled that files are joined units. Otherwise
    the rows stay one unit, for which a new life starts there.
    """
    if len(table) < 2:
        return table
    time = table["time"].combine_chunks()
    steps = np.diff(time.to_numpy())
    counter = time.type == pa.float64()
    starts = np.flatnonzero(steps < 0) + 1 if counter else np.arange(0)
    values = time.to_numpy()
    # A run of one row is a reading out of order, and a later start is an export that overlaps the last.
    restarts = len(starts) and np.diff([0, *starts, len(values)]).min() > 1
    restarts = (
        restarts and (values[starts] <= max(values[0], 1)).all() and len(np.unique(values)) < len(values)
    )
    labels = [name for name in table.column_names[2:] if _comes_in_blocks(name, table[name])]
    if not restarts or any(_changes(table[name]) == starts.tolist() for name in labels) or _sent_again(table):
        if not (steps > np.zeros(1, steps.dtype)).all():
            _check_one_unit(sheet, table, roles)
        sheet.notes += [f"{name}: if this column names the units, give it as --unit" for name in labels[:1]]
        return table
    if not layout.settled.get("joined"):
        return table
    sheet.shown["joined"] = "yes"
    sheet.notes.append(
        f"the time starts again, so the file holds {len(starts) + 1:,} units "
        "(with --unit-pattern '{unit}' they are lives of one unit)"
    )
    names = pa.array([f"{table['unit'][0]}-{number + 1}" for number in range(len(starts) + 1)])
    return table.set_column(0, "unit", names.take(np.searchsorted(starts, np.arange(len(table)), "right")))


def _changes(column: pa.ChunkedArray) -> list[int]:
    codes = column.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    return list(np.flatnonzero(np.diff(codes)) + 1)


def _comes_in_blocks(name: str, column: pa.ChunkedArray) -> bool:
    if column.null_count or not (pa.types.is_string(column.type) or re.search(r"([_ ]id|I[dD]|^id)$", name)):
        return False
    return bool(1 < len(_changes(column)) + 1 == len(pc.unique(column)) <= len(column) / 2)


def _disputed_times(table: pa.Table) -> pa.Array:
    counts = table.group_by("time", use_threads=False).aggregate(
        [(name, "count_distinct") for name in table.column_names[2:]]
    )
    most = pc.max_element_wise(pa.repeat(1, len(counts)), *counts.drop_columns("time").columns)
    return counts["time"].filter(pc.greater(most, 1))


def _sent_again(table: pa.Table) -> bool:
    """Whether the rows of each time agree. With no readings to compare, nothing says so."""
    return table.num_columns > 2 and not len(_disputed_times(table))


def _check_one_unit(sheet: Sheet, table: pa.Table, roles: Roles) -> None:
    """Refuse a file that seems to hold several units.

    Different readings at one time suggest a unit column that was not recognised, or the wrong time column.
    """
    if len(disputed := _disputed_times(table)):
        time, others = disputed[0].as_py(), [name for name in rising_times(sheet) if name not in roles.time]
        other_time = (
            f"If the time is another column, such as {some(others)}, name it with --time. " if others else ""
        )
        raise RepeatedTimeError(
            f"{sheet.source} has different rows for the time {time} in {' and '.join(roles.time)}, and no unit column. "
            f"{other_time}If it holds several units, name their column with --unit. "
            f"{repeated_time_remedy(time, len(disputed) / len(pc.unique(table['time'])))}"
        )


def repeated_time_remedy(time: object, share: float) -> str:
    """What to tell the user to do about two rows for one time.

    `share` is that of all times that are disputed. Clocks go back in the small hours of a weekend.
    """
    if share > 0.5 and not isinstance(time, dt.datetime):
        return "If each cycle has many rows, say how they make one reading, as in --reduce max."
    if isinstance(time, dt.datetime) and not time.tzinfo and time.weekday() >= 5 and time.hour in (1, 2, 3):
        return "If the clocks went back that night, both are real: name the zone with --timezone."
    return "Remove one of them."
