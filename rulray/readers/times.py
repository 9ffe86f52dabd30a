"""The time of each row: a number, a timestamp, or a timestamp in UTC."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError
from rulray.readers.dates import (
    DAY,
    MICROSECONDS,
    is_clock,
    is_dated,
    parse_clocks,
    parse_pattern,
    parse_stamps,
)
from rulray.readers.layout import Layout
from rulray.readers.numbers import MISSING, Numbers, as_names, is_number
from rulray.readers.roles import CYCLES, HOURS, STAMPS, word
from rulray.readers.sheet import Sheet, TwoWaysError, first, flags, is_text
from rulray.readers.zones import to_utc

EXCEL_1970 = 25569  # Excel counts days from 1899-12-30
RECENT_DAYS = (42_005, 49_310)  # 2015 to 2034, as Excel counts
SPELLED_DATE = re.compile(r"\d[-/:]\d|[a-z]{3}.*\d|^[qw]\d|\d-?[qwm]\d|\d ?q|\d\.\d\d?\.\d", re.I).search
# Calendar times written as one number, by their count of digits.
COMPACT = {6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
Stamps = tuple[np.ndarray, np.ndarray]  # microseconds since 1970, and which of them are UTC


def lacks_time(column: pa.Array) -> pa.Array:
    if is_text(column):
        return pc.match_substring_regex(column, MISSING, ignore_case=True).fill_null(True)
    if pa.types.is_floating(column.type):
        return pc.invert(pc.is_finite(column)).fill_null(True)
    return column.is_null()


def read_times(sheet: Sheet, names: Sequence[str], layout: Layout, series: Sequence[pa.Array]) -> pa.Array:
    """One time column, or a date and a time of day, with no cell missing. `series` is as in `to_utc`."""
    name = names[0]
    if len(names) == 1 and is_clock(sheet.columns[name]):
        raise sheet.fault(name, 0, "is a time of day with no date. Name both with --time DATE,TIME.")
    read = _read_column(sheet, name, layout, dated=len(names) == 2)
    if isinstance(read, pa.Array):
        if len(names) == 2:
            raise sheet.fault(name, 0, "is not a date. --time DATE,TIME takes the date first.")
        return read
    stamps, zoned = read
    if len(names) == 2:
        clock, zoned = _time_of_day(sheet, names[1], layout)
        stamps = stamps // DAY * DAY + clock
    if layout.timezone and not zoned.all():
        stamps, wall = stamps.copy(), ~zoned
        clocks = [column.filter(pa.array(wall)) for column in series]
        stamps[wall] = to_utc(sheet.keep(wall), name, stamps[wall], layout.timezone, clocks)
    elif zoned.any() and not zoned.all():
        raise sheet.fault(name, int(zoned.argmin()), "has no zone, and other rows have. Give --timezone.")
    has_zone = layout.timezone or zoned.any() or getattr(sheet.columns[name].type, "tz", None)
    return pa.array(stamps, pa.timestamp("us", "UTC" if has_zone else None))


def read_days(sheet: Sheet, name: str, layout: Layout) -> pa.Array | None:
    """A column as date32, as its own zone's calendar has it; None if it does not hold dates."""
    column = sheet.columns[name]
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        return column.cast(pa.date32(), safe=False)
    present = ~flags(lacks_time(column))
    if is_text(column):  # the day as written, whatever the offset
        column = pc.replace_substring_regex(column, r"[T ]\d\d?:\d\d.*$", "")
    try:
        read = _read_column(replace(sheet, columns={name: column}).keep(present), name, layout, dated=True)
    except TwoWaysError:
        raise
    except RulrayError:
        return None
    if isinstance(read, pa.Array):
        return None
    days = np.zeros(len(present), np.int32)
    days[present] = read[0] // DAY
    return pa.array(days, pa.date32(), mask=~present)


def _read_column(sheet: Sheet, name: str, layout: Layout, dated: bool) -> pa.Array | Stamps:
    """Numbers as float64, or stamps. `dated` says that the column is meant to hold dates."""
    column = sheet.columns[name]
    kind, form = column.type, layout.time_format or ""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        zone = getattr(kind, "tz", None)
        stamps = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()).to_numpy()
        return stamps, np.full(len(column), zone is not None)
    if not len(column):
        return pa.array([], pa.float64())
    if pa.types.is_duration(kind):
        sheet.notes.append(f"{name}: durations read as hours")
        return pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()), 3600.0 * MICROSECONDS)
    if not (is_text(column) or is_number(column)):
        raise RulrayError(f"{sheet.source}: column {name} holds {kind}, not times. Check --time.")
    if "%" in form:
        try:
            return parse_pattern(as_names(sheet, name), form)
        except (ValueError, re.error) as error:
            # Work orders, and files given to a model, may well be in the standard form.
            if not (is_dated(column) or layout.time_kind):
                raise RulrayError(f"{sheet.source}, column {name}: {error}. Check --time-format.") from error
    if is_text(column):
        sample = replace(sheet, columns={name: column[:50]}, notes=[], shown={})
        spelled = any(map(SPELLED_DATE, sample.columns[name].to_pylist()))
        if spelled or Numbers(sample, Layout(decimal=layout.decimal or ".")).read(name, force=False) is None:
            return parse_stamps(sheet, name, layout)
    values = Numbers(sheet, layout).read(name)
    assert values is not None
    if values.null_count:
        raise sheet.fault(name, first(values.is_null()), "is not a number like the other times. Mend it.")
    if form == "number" or (layout.time_kind == "number" and not dated):
        return values
    return _numbered_dates(sheet, name, values.to_numpy(), layout, dated) or values


def _numbered_dates(
    sheet: Sheet, name: str, values: np.ndarray, layout: Layout, dated: bool
) -> Stamps | None:
    """Numbers that are 20260304, Unix time or Excel's count of days, where name and size together say so."""
    low, high, called, form = values.min(), values.max(), word(name), layout.time_format
    dated = dated or "date" in called or called in STAMPS or layout.time_kind is not None
    if called in CYCLES | HOURS | {"step"} and form not in ("unix", "excel"):
        return None
    if form not in ("unix", "excel") and (stamps := _compact_dates(values, called, dated)):
        sheet.notes.append(f"{name}: numbers such as {low:.0f} read as dates")
        return stamps
    # No count of cycles or hours comes near five hundred million.
    per_second = next((size for size in (1, 1e3, 1e6) if high < 4e9 * size), 1e9)
    if form == "unix" or (form != "excel" and low >= 5e8 * per_second and high < 4e9 * per_second):
        sheet.notes.append(f"{name}: numbers read as Unix time")
        return np.round(values * (MICROSECONDS / per_second)).astype(np.int64), np.ones(len(values), bool)
    # Under a name such as `timestamp` they could be seconds, so only the years 2000 to 2050 count there.
    earliest, latest = (36_526, 55_153) if called in STAMPS and "date" not in called else (20_000, 70_000)
    if form == "excel" or (dated and low >= earliest and high < latest):
        sheet.notes.append(f"{name}: numbers read as Excel dates")
        # A day's fraction is often saved with too few digits to hold more than whole seconds.
        seconds = np.round((values - EXCEL_1970) * 86_400).astype(np.int64)
        return seconds * MICROSECONDS, np.zeros(len(values), bool)
    if called == "time" and not (low >= RECENT_DAYS[0] and high < RECENT_DAYS[1]):
        sheet.shown["counts"] = "yes"
    elif called == "time" and len(values) > 1 and not layout.settled.get("counts"):
        raise TwoWaysError(
            f"{sheet.source}: column {name} holds numbers such as {low:g}, which can be Excel's dates or a count of "
            "hours or cycles. Give --time-format excel, or --time-format number."
        )
    return None


def _compact_dates(values: np.ndarray, called: str, dated: bool) -> Stamps | None:
    """202603, 20260304, 2026030415 and the like, if every value is a real date of 1900 to 2099."""
    if (
        "month" in called
        and values.max() < 2100
        and np.allclose(values * 100, np.round(values * 100), 0, 1e-6)
    ):
        values = np.round(values * 100)  # 2026.03
    low, high = f"{values.min():.0f}", f"{values.max():.0f}"
    if len(low) != len(high) or len(low) < 5 or not "19" <= low[:2] <= high[:2] <= "20" or (values % 1).any():
        return None
    text = pa.array(values.astype(np.int64)).cast(pa.string())
    pattern = COMPACT.get(len(low))
    if "week" in called and len(low) == 6:
        text, pattern = pc.binary_join_element_wise(text, "1", "-"), "%G%V-%u"
    elif "quarter" in called and len(low) == 5:
        text = pa.array([f"{value // 10:.0f}-{value % 10 * 3 - 2:.0f}" for value in values])
        pattern = "%Y-%m"
    elif called in ("time", "t") and not dated and len(low) < 10 and low[:-2] == high[:-2]:
        return None  # a counter could run through so few values
    elif len(low) == 7 and not (dated or "day" in called):
        return None
    with contextlib.suppress(ValueError):
        return parse_pattern(text, pattern) if pattern else None
    return None


def _time_of_day(sheet: Sheet, name: str, layout: Layout) -> Stamps:
    """Clock times, or hours from 0 to 24."""
    if is_clock(sheet.columns[name]):
        return parse_clocks(sheet, name)
    read = _read_column(sheet, name, layout, dated=False)
    if not isinstance(read, pa.Array):  # Excel keeps a time of day on a day in 1899
        return read[0] % DAY, read[1]
    hours = read.to_numpy()
    wrong = (hours < 0) | (hours > 24)
    if wrong.any():
        raise sheet.fault(name, int(wrong.argmax()), "is not a time of day. Write it like 15:30.")
    return np.round(hours * 3600).astype(np.int64) * MICROSECONDS, np.zeros(len(hours), bool)
