"""Work orders, and the true remaining life of test units."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.readers import excel
from rulray.readers.cells import read_sheet
from rulray.readers.facts import read_record_sheet, record_layout, record_roles
from rulray.readers.frames import frame_sheet
from rulray.readers.header import drop_non_data_rows, is_datum
from rulray.readers.keys import read_keys
from rulray.readers.layout import Layout, listed, pairs
from rulray.readers.numbers import Numbers, as_categories, as_names, as_units
from rulray.readers.parquet import is_parquet
from rulray.readers.paths import stem
from rulray.readers.roles import header_words, unit_column, usual, word
from rulray.readers.sheet import Sheet, find, first, flags, key, plain
from rulray.readers.sources import find_files
from rulray.readers.streams import text_blocks
from rulray.readers.text import parse_text

if TYPE_CHECKING:
    import pandas as pd

type Orders = pd.DataFrame | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
USUAL = {
    "event": {"event", "eventtype", "type", "kind", "worktype", "ordertype"},
    "component": {"component", "comp"},
    "mode": {"mode", "failuremode"},
}
FAILURE = {"failure", "failed", "failures", "failuretype", "failurecode"}
RULS = {"rul", "truerul", "remaininglife", "remainingusefullife"}
ACKNOWLEDGED = "acknowledged"
CODES = {kind: kind for kind in ("failure", "repair", "maintenance", "retired", ACKNOWLEDGED)}
CODES |= dict.fromkeys(("failed", "1", "true", "yes"), "failure") | {"installed": "maintenance"}


def read_events(location: Location, layout: Layout, alone: bool = True) -> pa.Table:
    """A file's work orders: `unit`, `time` (typed as in a log), `failed`, `retired`, and the nullable `component` and
    `mode`.

    An event that is neither `failed` nor `retired` is maintenance. If some failure renewed nothing, there is also
    `repair`, and if some order only quiets an alert, `acknowledged`. `layout` describes the logs, so its `unit` and
    `time` count only where this file has them too. `events_shown` tells what the file settled. It may be one of
    several, and so not `alone`.
    """
    telltales = USUAL["event"] | FAILURE | {word(name) for name in pairs(layout.event_columns).values()}
    with layout.remedies():
        return _events(read_record_sheet(location, layout, telltales), layout, alone)


def read_work_orders(source: Orders, layout: Layout) -> tuple[pa.Table, str]:
    """As `read_events`, from a frame or from any files, folders and globs; and a name for them."""
    if not isinstance(source, str | os.PathLike | Sequence):
        return events_from_frame(source, layout), "events"
    places = [os.fspath(place) for place in ([source] if isinstance(source, str | os.PathLike) else source)]
    files = list(dict.fromkeys(file.location for place in places for file in find_files(place)))
    tables = [read_events(file, layout, len(files) == 1) for file in files]
    return _joined(tables, files), " and ".join(places)


def _joined(tables: list[pa.Table], files: list[Location]) -> pa.Table:
    timed = {table["time"].type: file for table, file in zip(tables, files) if len(table)}
    if len(timed) > 1:
        raise RulrayError(
            f"{some(map(str, timed.values()))} give their times in different ways. Give them on one clock."
        )
    parts = pa.chunked_array(
        [pc.utf8_lower(table["component"].combine_chunks()) for table in tables]
    ).drop_null()
    filled = []
    for table in [table for table in tables if len(table)] or tables[:1]:
        # A list of failures that says what failed, in the names that another file gives the parts.
        if (
            table["component"].null_count == len(table)
            and pc.all(pc.is_in(pc.utf8_lower(table["mode"].drop_null()), parts)).as_py()
        ):
            table = table.rename_columns({"component": "mode", "mode": "component"})
        filled.append(table)
    return pa.concat_tables(filled, promote_options="default")


def events_from_frame(frame: pd.DataFrame, layout: Layout) -> pa.Table:
    """`read_events` for a frame in memory."""
    with layout.remedies():
        return _events(replace(frame_sheet(frame, layout), source="events"), layout)


def events_shown(events: pa.Table) -> dict[str, str]:
    """The order of the events' dates, for `Layout.having_seen`.

    Work orders come from another system, which may order dates its own way.
    """
    order = (events.schema.metadata or {}).get(b"date_order")
    return {"event date_order": order.decode()} if order else {}


def _events(sheet: Sheet, layout: Layout, alone: bool = True) -> pa.Table:
    names, given = list(sheet.columns), pairs(layout.event_columns)
    standard = all(find(names, role) for role in ("unit", "time", "event"))
    for role, name in given.items():
        parts = listed(name) if role == "time" else [name]
        if not all(find(names, part) for part in parts) and not (standard and layout.time_kind):
            raise RulrayError(
                f"{sheet.source} has no {role} column {name}. It has {some(names, 8)}. Check --event-columns."
            )
    if order := layout.settled.get("event date_order"):
        layout = replace(layout, settled=layout.settled | {"date_order": order})
    layout = record_layout(replace(layout, **{r: given[r] for r in ("unit", "time") if r in given}), names)  # type: ignore[arg-type]
    try:
        sheet, roles = record_roles(sheet, layout)
        free = [name for name in names if name not in roles.columns and not find(given.values(), name)]
        found = {
            role: find(names, given.get(role)) or find(free, role) or usual(sheet.source, free, words, role)
            for role, words in USUAL.items()
        }
    except RulrayError as error:  # the flags for logs do not reach this file
        raise RulrayError(
            re.sub(r"--(unit|time|event|component|mode)\b.*", r"--event-columns \1=NAME.", str(error))
        ) from error
    if failure := None if found["event"] else next((name for name in free if word(name) in FAILURE), None):
        said = set(pc.utf8_lower(as_categories(sheet, failure)).drop_null().to_pylist())
        is_flag = layout.event_codes or said & {"0", "false", "no"} or said <= CODES.keys()
        found |= {"event": failure} if is_flag and said else {"mode": found["mode"] or failure}
    if found["event"]:
        sheet = drop_non_data_rows(sheet, roles.time[0])
        kinds = _kinds(sheet, found["event"], layout)
    else:
        plain = not set(free) - set(found.values()) and not found["component"]
        kinds = pa.repeat(_kind_of_list(sheet, layout, bool(failure), plain, alone), len(sheet.rows))
    sheet = replace(sheet, columns={**sheet.columns, "": kinds})
    keyed = read_keys(sheet.keep(~flags(pc.equal(kinds, "ignore"))), roles, layout)
    sheet, kinds = keyed.sheet, keyed.sheet.columns[""]
    if kinds.null_count:
        row = sheet.rows[first(kinds.is_null())]
        raise RulrayError(
            f"{sheet.source}, row {row}: {found['event']} is missing. Write failure, maintenance or retired."
        )
    columns = {"unit": keyed.unit, "time": keyed.time}
    repair = pc.equal(kinds, "repair")
    columns |= {"failed": pc.or_(pc.equal(kinds, "failure"), repair), "retired": pc.equal(kinds, "retired")}
    for role in ("component", "mode"):
        column = found[role]
        columns[role] = as_categories(sheet, column) if column else pa.nulls(len(kinds), pa.string())
    columns |= {"repair": repair} if repair.true_count else {}
    if (seen := pc.equal(kinds, ACKNOWLEDGED)).true_count:  # it is for the whole unit
        columns |= {ACKNOWLEDGED: seen, "component": pc.if_else(seen, None, columns["component"])}
    return pa.table(columns, metadata={"date_order": sheet.shown.get("date_order", "")})


def _kinds(sheet: Sheet, name: str, layout: Layout) -> pa.Array:
    """Each row's code as a kind of event; null where it has none."""
    meanings = CODES | {key(code): kind.casefold() for code, kind in pairs(layout.event_codes).items()}
    codes = as_names(sheet, name).dictionary_encode()
    kinds = [meanings.get(key(code), meanings.get("*")) for code in codes.dictionary.to_pylist()]
    if None in kinds:
        unknown = [code for code, kind in zip(codes.dictionary.to_pylist(), kinds) if kind is None]
        example = ",".join(f"{code}={kind}" for code, kind in zip(unknown, ("failure", "maintenance")))
        raise sheet.fault(
            name,
            first(pc.equal(codes.indices, kinds.index(None))),
            f"is not failure, repair, maintenance, retired or acknowledged. Say what each code means "
            f"({some(unknown, 8)}), as in --event-codes '{example},*=ignore'.",
        )
    meant = pa.array(kinds, pa.string()).take(codes.indices)
    return meant.fill_null("ignore") if meanings.get("*") == "ignore" else meant


def _kind_of_list(sheet: Sheet, layout: Layout, names_failures: bool, plain: bool, alone: bool) -> str:
    """What a file with no event column lists. `plain` says that it has no columns but the unit and time."""
    name = stem(sheet.source).casefold()
    serviced = re.search("maint|servic|overhaul|replac|repair|inspect|order|retire", name)
    if kind := pairs(layout.event_codes).get("*"):
        return kind.casefold()
    dated_failure = any(word(column).startswith("fail") for column in sheet.columns)
    if names_failures or dated_failure or (not serviced and (plain or re.search("fail|breakdown", name))):
        return "failure"
    if not alone and re.search("maint|servic|overhaul|replac", name):  # the failures are in another file
        return "maintenance"
    raise RulrayError(
        f"{sheet.source} has no event column, which says failure, maintenance or retired. "
        f"It has {some(sheet.columns, 8)}. Add a column named event. "
        "Or name it with --event-columns event=NAME, or give --event-codes '*=failure' if every row is one."
    )


def read_truth(location: Location, units: Sequence[str]) -> np.ndarray:
    """The life that each of `units` has left, as float64 of shape (len(units),)."""
    sheet = _truth_sheet(location)
    names = list(sheet.columns)
    rul = find(names, "rul") or usual(sheet.source, names, RULS, "rul")
    if rul is None:
        raise RulrayError(
            f"{location} has no rul column. Give the columns unit and rul, or one number a line."
        )
    sheet = drop_non_data_rows(sheet, rul)
    read = Numbers(
        sheet, Layout(), "Write it with no thousands mark, or with other than three decimals."
    ).read(rul)
    assert read is not None
    values = read.to_numpy(zero_copy_only=False)
    if not (values >= 0).all():
        raise sheet.fault(rul, int((values >= 0).argmin()), "is not a remaining life. Write 0 or more.")
    unit = unit_column(sheet.source, names, Layout())
    if unit is None:
        return np.asarray(values[_lines_of(location, units, len(values))])
    truth: dict[str, float] = {}
    for row, name, value in zip(sheet.rows, as_units(sheet, unit).to_pylist(), values):
        if name is None:
            raise RulrayError(f"{location}, row {row}: {unit} is missing. Fill it in or remove the row.")
        if truth.setdefault(name, value) != value:
            raise RulrayError(f"{location}, row {row}: unit {name} has a second, different rul. Remove one.")
    if absent := [name for name in units if name not in truth]:
        raise RulrayError(
            f"{location} has no rul for the units {some(absent)}. It names {some(truth) or 'none'}. "
            "Add a row for each, spelled as in the fleet."
        )
    return np.array([truth[name] for name in units], np.float64)


def _truth_sheet(location: Location) -> Sheet:
    if is_parquet(location) or location.suffix in excel.SUFFIXES:
        return read_sheet(location, Layout(), RULS)
    text = "".join(text_blocks(location, None))
    lines = {number: line.strip('\t ,;"') for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not lines or not is_datum(next(iter(lines.values()))):
        return parse_text(str(location), iter([text]), Layout(), header_words(Layout()) | RULS)
    # `1,112` above `2,98` is a table that lost its header, not decimal commas.
    paired = all(line.startswith(f"{unit},") for unit, line in enumerate(lines.values(), 1))
    for number, line in lines.items():
        if paired or not re.fullmatch(r"[\d.,eE+-]+", line):
            raise RulrayError(
                f"{location}, row {number}: {line[:30]!r} is not one number. "
                "Give one number a line, or a header with the columns unit and rul."
            )
    return Sheet(str(location), {"rul": plain(pa.array(list(lines.values())))}, np.array(list(lines)))


def _lines_of(location: Location, units: Sequence[str], count: int) -> list[int]:
    """Each unit's line, from 0: line N belongs to the unit numbered N."""
    remedy = "Give a table with the columns unit and rul."
    if unnumbered := [name for name in units if not re.fullmatch("[0-9]{1,18}", name)]:
        raise RulrayError(f"{location} goes by unit number, and {some(unnumbered)} have none. {remedy}")
    if count != len(units):
        raise RulrayError(
            f"{location} has {count:,} values, and the fleet has {len(units):,} units. "
            "Check that they belong together."
        )
    uses = Counter(int(name) for name in units)
    if odd := [name for name in units if uses[int(name)] > 1 or not 1 <= int(name) <= count]:
        raise RulrayError(f"{location} covers the units 1 to {count} once each, not {some(odd)}. {remedy}")
    return [int(name) - 1 for name in units]
