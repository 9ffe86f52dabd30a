"""A sensor log, in any supported form, as one wide typed table."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.readers.arrays import array_columns, reduced
from rulray.readers.cells import read_sheet
from rulray.readers.cmapss import read_cmapss
from rulray.readers.frames import frame_sheet
from rulray.readers.keys import assign_roles, read_keys
from rulray.readers.layout import NONE, ROW, Layout
from rulray.readers.long import Pivot
from rulray.readers.markers import Marker, count_markers
from rulray.readers.numbers import Numbers, as_categories, as_units
from rulray.readers.parquet import is_parquet, open_parquet
from rulray.readers.paths import partitions, unit_folder
from rulray.readers.roles import STAMPS, NoTimeError, Roles, find_roles, time_words, unit_column, word
from rulray.readers.sheet import Sheet, TwoWaysError, find, first, key
from rulray.readers.times import read_days
from rulray.readers.trust import flagged_bad, quality_columns, without_markers
from rulray.readers.unlabelled import separate_units

if TYPE_CHECKING:
    import pandas as pd

DAY = "_day"
FAILED = "_ends_life"
FAILURE_WORDS = pa.array(["1", "true", "yes", "y", "x", "failure", "failed", "fail", "broken"])
SOUND_WORDS = pa.array(["0", "false", "no", "n", "-", "none", "ok", "normal", "running", "healthy"])
DOWN_WORDS = pa.array(["recovering", "recovery", "repair", "repairing", "maintenance", "down"])
DOWN = 0.5  # in FAILED: out of service, but not failing then
MISTYPED = 20  # usual gaps
_TIME_AGAIN = re.compile(r"(unix|epoch)?(time|timestamp)(ms|us|ns)|(unix|epoch)(time|timestamp)?")


@dataclass(frozen=True)
class Log:
    """A file's readings: `unit` (string), `time` (float64, or timestamp[us], naive or UTC), then float64 and string
    columns.

    Where time is a number and the file has a `date` too, that is `_day` (date32). The layout's failure column is also
    `_ends_life`: 1, 0 or DOWN. Rows are neither sorted nor deduplicated. A missing reading is null or NaN.
    """

    table: pa.Table
    notes: list[str]  # what the reader assumed or skipped
    shown: dict[str, str] = field(default_factory=dict)  # for `Layout.having_seen`
    by_file_name: bool = False  # only the file's name says which unit this is
    markers: Counter[Marker] = field(default_factory=Counter)  # only where every column was read


def read_log(
    location: Location,
    layout: Layout,
    numbers: Sequence[str] | None = None,
    categories: Sequence[str] = (),
    row_groups: Sequence[int] | None = None,
) -> Log:
    """Read a file of readings.

    With `numbers`, only those and the `categories` that the file has, spelled as asked; else every column.
    `row_groups` chooses part of a Parquet file.
    """
    with layout.remedies():
        if is_parquet(location):
            with open_parquet(location, layout) as file:
                asked = None if numbers is None else (*numbers, *categories)
                if arrays := array_columns(str(location), file.names, layout):
                    sheet = file.read([name for name in file.names if name not in arrays], row_groups)
                    sheet = reduced(sheet, layout, arrays, partial(file.chunks, row_groups))
                else:
                    sheet = file.read(_needed(str(location), file.names, layout, asked), row_groups)
        elif layout.format == "cmapss":
            sheet = read_cmapss(location)
            layout = Layout(decimal=layout.decimal, missing=layout.missing, time_kind=layout.time_kind)
        else:
            planner = partial(_early_numbers, layout, categories)
            sheet = reduced(read_sheet(location, layout, time_words(layout), planner), layout)
        log = sheet_log(sheet, layout, numbers, categories)
        if row_groups is not None and log.shown.get("time") == ROW:
            raise NoTimeError(f"{location} has no time column. Give --time {ROW} if each row is one step.")
        return log


def read_frame(
    frame: pd.DataFrame, layout: Layout, numbers: Sequence[str] | None = None, categories: Sequence[str] = ()
) -> Log:
    """`read_log` for a frame in memory."""
    with layout.remedies():
        return sheet_log(reduced(frame_sheet(frame, layout), layout), layout, numbers, categories)


def read_units(location: Location, layout: Layout, row_groups: Sequence[int] | None = None) -> pa.Array:
    """The distinct unit names of a Parquet file, where possible from that column alone."""
    with layout.remedies(), open_parquet(location, layout) as file:
        if name := unit_column(str(location), file.names, layout, partitions(str(location))):
            return pc.unique(as_units(file.distinct(name, row_groups), name)).drop_null()
    return pc.unique(read_log(location, layout, (), (), row_groups).table["unit"])


def _needed(source: str, names: list[str], layout: Layout, asked: Sequence[str] | None) -> list[str]:
    """The columns of a Parquet file that must be read to give those `asked`."""
    if asked is None or (find(names, "year") and find(names, "month")):
        return names
    roles = find_roles(source, names, layout, [name for name in partitions(source) if not find(names, name)])
    if roles.tag or not roles.time:
        return names
    wanted = {key(name) for name in (*asked, layout.failure_column or "")}
    kept = {*roles.columns, *(name for name, _ in quality_columns(source, names, roles, layout))}
    return [n for n in names if n in kept or word(n) in STAMPS or key(_free_name(n)) in wanted]


def _early_numbers(layout: Layout, categories: Sequence[str], start: Sheet) -> list[str]:
    """The columns that the start of a large file shows to be sensors, whose text need not be kept."""
    start, roles = assign_roles(replace(start, notes=[]), layout)
    kept = {*roles.columns, *(n for n, _ in quality_columns(start.source, [*start.columns], roles, layout))}
    kept |= {find(start.columns, name) or "" for name in (*categories, layout.failure_column)}
    reader, found = Numbers(start, layout), []
    for name in start.columns:
        with contextlib.suppress(TwoWaysError):
            values = None if name in kept else reader.read(name, force=False)
            if values is not None and values.null_count < len(values):
                found.append(name)
    return found


def sheet_log(
    sheet: Sheet, layout: Layout, numbers: Sequence[str] | None = None, categories: Sequence[str] = ()
) -> Log:
    """`read_log` for cells already read."""
    keyed = read_keys(*assign_roles(sheet, layout), layout)
    sheet, roles = keyed.sheet, keyed.roles
    columns = {"unit": keyed.unit, "time": keyed.time}
    if roles.date and keyed.time.type == pa.float64():
        days = read_days(sheet, roles.date, layout)
        columns |= {} if days is None else {DAY: days}
    roles = replace(roles, date=roles.date if DAY in columns else None)
    sheet, flagging = _without_flagged(sheet, roles, layout)
    folders = {
        name: value for name, value in partitions(sheet.source).items() if not find(sheet.columns, name)
    }
    if numbers is None:  # those that hold the time or the unit are no news
        told = time_words(layout) | {key(unit_folder(sheet.source, layout) or "")} if folders else set()
        folders = {name: value for name, value in folders.items() if word(name) not in told}
    sheet = sheet.with_constants(folders)
    others = [name for name in sheet.columns if name not in roles.columns]
    if numbers is None:
        others = [n for n in others if n not in flagging and not _TIME_AGAIN.fullmatch(key(n))]
    if roles.tag and roles.value:
        pivot = Pivot(replace(keyed, sheet=sheet), roles.tag, roles.value)
        columns = {name: column.take(pivot.starts) for name, column in columns.items()}
        parts = dict(_long_parts(sheet, pivot, others))
    else:
        parts = dict.fromkeys(others, sheet)

    reader, marked = Numbers(sheet, layout), {}
    for name, spelling in _spellings(list(parts), numbers, categories).items():
        part = parts[name]
        if numbers is None and pa.types.is_nested(part.columns[name].type):
            sheet.notes.append(f"{name}: left out, because it holds {part.columns[name].type}")
            continue
        is_category = spelling in categories or (numbers is None and name in folders)
        values = None if is_category else reader.read(name, part, force=numbers is not None)
        columns[spelling] = (
            as_categories(part, name) if values is None else without_markers(part, name, values, layout)
        )
        if numbers is None and values is not None and columns[spelling] is not values:
            marked[spelling] = values
    if flag := _failure_column(sheet.source, list(parts), layout):
        columns[FAILED] = _failures(parts[flag], flag)
    table = pa.table(columns)
    markers = count_markers(table, marked)
    if DAY in columns and not roles.tag:
        table = _without_mistyped(sheet, table, roles.time[0])
    if layout.reduce:
        table = _reduced(table, layout.reduce)
    if keyed.by_file_name:
        named = separate_units(sheet, table, layout, roles)
        table, markers = named, count_markers(named, marked) if len(named) == len(keyed.unit) else markers
    return Log(table, list(dict.fromkeys(sheet.notes)), sheet.shown, keyed.by_file_name, markers)


def _without_mistyped(sheet: Sheet, table: pa.Table, name: str) -> pa.Table:
    """The table without rows whose count was mistyped.

    By the dates, one count leaps far beyond the next two, which go on from where the unit was.
    """
    unit, time = (
        table["unit"].combine_chunks().dictionary_encode().indices.to_numpy(),
        table["time"].to_numpy(),
    )
    day = table[DAY].cast(pa.int32()).to_numpy()
    order = np.lexsort((day, unit))
    before, own, after, later = (time[order][shift : len(order) - 3 + shift] for shift in range(4))
    if len(order) < 4:
        return table
    pace = np.maximum(later - before, 0) / 3
    leaps = (before <= after) & (after < later) & (own - later > MISTYPED * pace)
    leaps &= (unit[order][:-3] == unit[order][3:]) & (np.diff(day[order])[1:-1] > 0)
    if not len(wrong := order[1:-2][leaps]):
        return table
    sheet.notes.append(
        f"row {sheet.rows[wrong[0]]}: {name} is {time[wrong[0]]:.12g}, which the dates around it rule out; "
        f"such rows were skipped ({len(wrong):,} rows)"
    )
    return table.filter(~np.isin(np.arange(len(table)), wrong))


def _reduced(table: pa.Table, how: str) -> pa.Table:
    """One row for each unit and time. Text keeps its last value, and a failure counts if any row marks it."""
    ways = {f.name: how if pa.types.is_floating(f.type) else "last" for f in list(table.schema)[2:]}
    ways |= {FAILED: "max"} if FAILED in ways else {}
    grouped = table.group_by(["unit", "time"], use_threads=False).aggregate(list(ways.items()))
    return grouped.select(["unit", "time", *(f"{n}_{way}" for n, way in ways.items())]).rename_columns(
        table.column_names
    )


def _spellings(names: list[str], numbers: Sequence[str] | None, categories: Sequence[str]) -> dict[str, str]:
    """The file's columns to read, and the name that each gets."""
    offered: dict[str, list[str]] = {}
    for name in names:
        offered.setdefault(key(_free_name(name)), []).append(name)
    chosen = {name: _free_name(name) for name in names} if numbers is None else {}
    for wanted in (*(numbers or ()), *categories):
        if close := offered.get(key(wanted)):
            chosen[find(close, wanted) or close[0]] = wanted
    return chosen


def _without_flagged(sheet: Sheet, roles: Roles, layout: Layout) -> tuple[Sheet, list[str]]:
    """The sheet with empty cells for readings of bad quality, and the columns that flagged them."""
    columns, flagging = dict(sheet.columns), []
    qualities = dict(quality_columns(sheet.source, list(columns), roles, layout))
    spared = {*roles.columns, *qualities, find(columns, layout.failure_column)}
    for name, sensor in qualities.items():
        bad = flagged_bad(sheet, name, layout, expected=bool(sensor or roles.tag))
        if bad is None:
            continue
        flagging.append(name)
        if bad.any():
            sheet.notes.append(
                f"{name}: readings that it flags as bad were read as missing ({bad.sum():,} rows)"
            )
            one = sensor or roles.value
            for target in [one] if one else columns.keys() - spared:
                columns[target] = pc.if_else(bad, None, columns[target])
    return replace(sheet, columns=columns), flagging


def _failure_column(source: str, names: list[str], layout: Layout) -> str | None:
    if layout.failure_column in (None, NONE):
        return None
    name = find(names, layout.failure_column)
    if name is None and not layout.time_kind:
        raise RulrayError(
            f"{source} has no column {layout.failure_column}. It has {some(names, 8)}. Check --failure-column."
        )
    return name


def _failures(sheet: Sheet, name: str) -> pa.Array:
    words = pc.utf8_lower(as_categories(sheet, name)).fill_null("0")
    failed, down = pc.is_in(words, FAILURE_WORDS), pc.is_in(words, DOWN_WORDS)
    if (unknown := pc.invert(pc.or_(pc.or_(failed, down), pc.is_in(words, SOUND_WORDS)))).true_count:
        raise sheet.fault(name, first(unknown), "does not say whether the unit failed. Write 1 or 0.")
    return pc.if_else(down, DOWN, failed.cast(pa.float64()))


def _long_parts(sheet: Sheet, pivot: Pivot, others: list[str]) -> Iterator[tuple[str, Sheet]]:
    yield from pivot.parts()
    for name in others:
        if name == pivot.measure:
            continue
        part = None if find(pivot.tags, name) else pivot.shared(name)
        if part is None:
            sheet.notes.append(f"{name}: left out, because it differs from tag to tag")
        else:
            yield name, part


def _free_name(name: str) -> str:
    """A name that no other column has. A further column named like one of the table's own gets another name."""
    return f"{name}_column" if name.casefold() in ("unit", "time", DAY) else name
