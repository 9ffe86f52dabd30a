"""The unit and the time of every row, for logs and work orders alike."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.readers.dates import is_clock, is_dated, varies_by_clock
from rulray.readers.header import drop_non_data_rows, is_datum, no_header
from rulray.readers.layout import ROW, Layout
from rulray.readers.numbers import as_names, as_units, unit_names
from rulray.readers.paths import named_unit, partitions, stem
from rulray.readers.roles import STAMPS, TIMES, NoTimeError, Roles, find_roles, word
from rulray.readers.sheet import Sheet, find, flags, is_text, key
from rulray.readers.times import SPELLED_DATE, lacks_time, read_times

SCAN = 0.02  # of the time between one tag's readings
CALENDAR = ("year", "month", "day", "hour", "minute")
_TIMELIKE = re.compile(r"time|date|hour|cycle|second|minute|elapsed|^age|odometer|zeit|temps|tiempo")


@dataclass(frozen=True)
class KeyedSheet:
    sheet: Sheet  # without the rows that hold no data
    roles: Roles
    unit: pa.Array
    time: pa.Array
    by_file_name: bool = False  # only the file's name says which unit this is


def assign_roles(sheet: Sheet, layout: Layout) -> tuple[Sheet, Roles]:
    """Roles by name, then by content. A partition folder that gets a role becomes a column."""
    folders = {
        name: value for name, value in partitions(sheet.source).items() if not find(sheet.columns, name)
    }
    sheet = _with_date(sheet, layout)
    first = next(iter(sheet.columns), "")
    if not layout.time and SPELLED_DATE(first) and is_datum(first.rstrip(";,")):
        raise no_header(sheet.source)
    try:
        roles = find_roles(sheet.source, list(sheet.columns), layout, folders)
    except RulrayError as error:
        if "--time" not in str(error) or not (rising := rising_times(sheet)):
            raise
        raise RulrayError(f"{error} Of all its columns, {some(rising)} can be the time.") from error
    if not roles.time and layout.time != ROW:
        roles = replace(roles, time=_unnamed_time(sheet, roles, layout, folders))
    elif len(roles.time) == 1 and roles.time[0] in sheet.columns:
        roles = _calendar_time(sheet, roles, layout, folders)
    return sheet.with_constants({n: value for n, value in folders.items() if n in roles.columns}), roles


def rising_times(sheet: Sheet) -> list[str]:
    """The columns that are named like a time, and hardly ever repeat a value."""
    named = (name for name in sheet.columns if _TIMELIKE.search(key(name)) or "(sec" in key(name))
    usable = (name for name in named if not pa.types.is_nested(sheet.columns[name].type))
    return [name for name in usable if len(pc.unique(sheet.columns[name])) > 0.75 * len(sheet.rows)]


def _with_date(sheet: Sheet, layout: Layout) -> Sheet:
    """The sheet with one column for a date that is spread over several.

    Columns for the year and the month, and perhaps the day and the hour, become one for the time.
    """
    parts = list(itertools.takewhile(bool, (find(sheet.columns, part) or "" for part in CALENDAR)))
    if len(parts) < 2 or layout.time or any(word(name) in TIMES for name in sheet.columns):
        return sheet
    fields = [as_names(sheet, name) for name in parts]
    time = pc.binary_join_element_wise(*fields[:3], "-")
    if len(parts) > 3:
        minute = pc.utf8_lpad(fields[4], 2, "0") if len(parts) > 4 else "00"
        time = pc.binary_join_element_wise(time, " ", fields[3], ":", minute, "")
    others = {name: column for name, column in sheet.columns.items() if name not in parts}
    return replace(sheet, columns={**others, "time": time})


def _unnamed_time(sheet: Sheet, roles: Roles, layout: Layout, folders: dict[str, str]) -> tuple[str, ...]:
    """The one column of dates, a folder's date, or none if the rows' order is plainly the time."""
    others = [name for name in sheet.columns if name not in roles.columns]
    dated = [name for name in others if is_dated(sheet.columns[name])]
    clocks = [name for name in others if is_clock(sheet.columns[name])]
    timelike = [name for name in others if _TIMELIKE.search(word(name))]
    # A column that holds one date throughout says when the unit was built, or the file written.
    dated = [n for n in dated if n in timelike or len(pc.unique(sheet.columns[n][:10_000])) > 1 or clocks]
    found = dated or [
        name for name in folders if word(name) in STAMPS | {"date", "day", "time", "cycle", "ds"}
    ]
    if len(found) == 1 and len(clocks) <= 1:
        with_clock = clocks and not (dated and varies_by_clock(sheet.columns[dated[0]]))
        time = (*found, *clocks) if with_clock else (*found,)
        sheet.notes.append(f"{' and '.join(time)}: taken as the time")
        return time
    counted = layout.settled.get("time") == ROW
    if not (found or clocks or timelike or roles.unit or roles.tag or layout.time_kind) and others:
        counted = not _may_be_time(sheet.columns[others[0]])
    counted |= len(sheet.columns) == 1 and not (roles.unit or clocks or layout.time_kind)
    if not counted:
        raise NoTimeError(
            f"{sheet.source}: none of its columns ({some(sheet.columns, 8)}) is clearly the time. "
            f"Name it with --time, or give --time {ROW} if each row is one step."
        )
    sheet.notes.append("no time column: the rows are the steps 1, 2, 3 ...")
    sheet.shown["time"] = ROW
    return ()


def _may_be_time(column: pa.Array) -> bool:
    """Whether a column starts like dates, or like a counter: it rises, from zero or in whole numbers."""
    try:
        values = column[:8].cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        return is_text(column) and any(map(SPELLED_DATE, column[:8].drop_null().to_pylist()))
    return bool(len(values) and (np.diff(values) > 0).all() and (values[0] == 0 or not (values % 1).any()))


def _calendar_time(sheet: Sheet, roles: Roles, layout: Layout, folders: dict[str, str]) -> Roles:
    """The roles, with a date added to the time or in place of it.

    A time of day needs a date. Beside full timestamps, a `time` that starts again is the time in a step.
    """
    name = roles.time[0]
    column = sheet.columns[name]
    beside = [other for other in sheet.columns if other != name and word(other) in STAMPS | {"date"}]
    clock = is_clock(column)
    counts = clock or not (
        pa.types.is_temporal(column.type) or layout.time_kind == "number" or is_dated(column)
    )
    if beside and counts and word(name) == "time" and not layout.time:
        stamps = [other for other in beside if varies_by_clock(sheet.columns[other])]
        if len(stamps) == 1 and (clock or _repeats(sheet, roles, name) > _repeats(sheet, roles, stamps[0])):
            sheet.notes.append(f"{stamps[0]}: holds full timestamps, so it is the time and {name} is not")
            return replace(roles, time=(stamps[0],), date=None)
    if clock and (date := roles.date or find(folders, "date")):
        return replace(roles, time=(date, name), date=None)
    return roles


def _repeats(sheet: Sheet, roles: Roles, name: str) -> int:
    keys = {own: sheet.columns[own] for own in (roles.unit, roles.tag, name) if own in sheet.columns}
    return len(sheet.rows) - len(pa.table(keys).group_by(list(keys), use_threads=False).aggregate([]))


def read_keys(sheet: Sheet, roles: Roles, layout: Layout) -> KeyedSheet:
    sheet = drop_non_data_rows(sheet, roles.time[0] if roles.time else list(sheet.columns)[-1])
    if roles.tag and is_text(tags := sheet.columns[roles.tag]):
        # A logger's remarks on itself, such as `$RT_COUNT$`, which need not even have a time.
        sheet = sheet.keep(~flags(pc.and_(pc.starts_with(tags, "$"), pc.ends_with(tags, "$"))))
    lacking = {name: lacks_time(sheet.columns[name]) for name in roles.time}
    if roles.unit:
        sheet = replace(sheet, columns={**sheet.columns, roles.unit: as_units(sheet, roles.unit)})
        lacking[roles.unit] = sheet.columns[roles.unit].is_null()
    if any(column.true_count for column in lacking.values()):
        sheet = _drop_keyless(sheet, {name: flags(column) for name, column in lacking.items()})
    named = None
    if roles.unit:
        unit = sheet.columns[roles.unit]
    else:
        named = named_unit(sheet, layout)
        unit = pa.repeat(unit_names(pa.array([named or stem(sheet.source)]))[0], len(sheet.rows))
        sheet.notes.append(f"no unit column: {'the path names' if named else 'the file name is'} the unit")
    series = [unit, sheet.columns[roles.tag]] if roles.tag else [unit]
    time = read_times(sheet, roles.time, layout, series) if roles.time else _row_numbers(series)
    if roles.tag and pa.types.is_timestamp(time.type):
        time = _by_scan(time, unit, series[1])
    return KeyedSheet(sheet, roles, unit, time, by_file_name=not (roles.unit or named))


def _by_scan(time: pa.Array, unit: pa.Array, tag: pa.Array) -> pa.Array:
    """The times with each scan of the tags brought together.

    A logger that stamps each tag as it comes spreads one reading over a moment. All get the first's time.
    """
    stamps = time.cast(pa.int64()).to_numpy()
    units, tags = (c.dictionary_encode(null_encoding="encode").indices.to_numpy() for c in (unit, tag))
    order = np.lexsort((stamps, tags, units))
    gaps = np.diff(stamps[order])[(np.diff(units[order]) == 0) & (np.diff(tags[order]) == 0)]
    if not gaps.any():
        return time
    moment, order = SCAN * np.quantile(gaps[gaps > 0], 0.01), np.lexsort((stamps, units))
    begins = np.append(True, (np.diff(stamps[order]) > moment) | (np.diff(units[order]) != 0))
    scanned = np.empty_like(stamps)
    scanned[order] = stamps[order][begins][np.cumsum(begins) - 1]
    return pa.array(scanned, time.type) if (stamps - scanned).max() <= 2 * moment else time


def _row_numbers(series: list[pa.Array]) -> pa.Array:
    """1, 2, 3 ... among the rows that agree in every column of `series`."""
    group = np.zeros(len(series[0]), np.int64)
    for column in series:
        coded = column.dictionary_encode(null_encoding="encode")
        group = group * len(coded.dictionary) + coded.indices.to_numpy()
    order = np.argsort(group, kind="stable")
    numbers = np.empty(len(group))
    numbers[order] = np.arange(1, len(group) + 1) - np.searchsorted(group[order], group[order])
    return pa.array(numbers)


def _drop_keyless(sheet: Sheet, lacking: dict[str, np.ndarray]) -> Sheet:
    """The sheet without rows that lack a unit or a time.

    A row with no unit or no time may go only if it holds no data.
    """
    filled = np.zeros(len(sheet.rows), bool)
    for name, column in sheet.columns.items():
        if name not in lacking:
            filled |= ~flags(lacks_time(column))
    for name, mask in lacking.items():
        if (mask & filled).any():
            row = sheet.rows[(mask & filled).argmax()]
            raise RulrayError(f"{sheet.source}, row {row}: {name} is missing. Fill it in or remove the row.")
    masks = np.array(list(lacking.values()))
    partial = masks.any(axis=0) & ~masks.all(axis=0)
    if partial.any():
        row, count = sheet.rows[partial.argmax()], partial.sum()
        sheet.notes.append(f"skipped rows with no readings and no unit or time ({count:,}, from row {row})")
    return sheet.keep(masks.sum(axis=0) == 0)
