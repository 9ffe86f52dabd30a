"""A table with a row for each life: how long it lasted, and whether it ended in a failure."""

from __future__ import annotations

import os

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.readers.dates import is_dated
from rulray.readers.facts import read_record_sheet
from rulray.readers.frames import frame_sheet
from rulray.readers.header import drop_non_data_rows
from rulray.readers.layout import Layout, pairs
from rulray.readers.numbers import Numbers, as_categories, as_units
from rulray.readers.roles import unit_column, word
from rulray.readers.sheet import Sheet, find, key
from rulray.readers.sources import find_files

MEASURES = ("days", "hours", "cycles", "weeks", "months", "years", "km", "miles")
LENGTHS = ("duration", "lifetime", "life", "ttf", "timetofailure", "stop", "exit", *MEASURES, "time", "age")
ENDINGS = ("failed", "event", "failure", "observed", "censored", "suspended", "status")
ENTRIES = ("entry", "start", "entryage")
FAILED = dict.fromkeys(("failure", "failed", "f"), True) | dict.fromkeys(
    ("installed", "censored", "suspended", "suspension", "s", "running", "maintenance", "retired"), False
)
YES = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)


def read_lives(
    source: pd.DataFrame | str | os.PathLike[str], layout: Layout
) -> tuple[pd.DataFrame, pd.DataFrame, str] | None:
    """unit, component, mode, entry, span and failed; the other columns; and the unit of time. None for work orders."""
    if isinstance(source, pd.DataFrame):
        sheet = frame_sheet(source, layout)
    elif len(files := find_files(os.fspath(source))) == 1 and Location(source).kind() != "directory":
        sheet = read_record_sheet(files[0].location, layout, {*LENGTHS, *ENDINGS})
    else:
        return None
    names = list(sheet.columns)
    dated = [
        name for name in names if is_dated(sheet.columns[name]) or "stamp" in str(sheet.columns[name].type)
    ]
    dated += [name for name in names if "date" in str(sheet.columns[name].type)]
    free = [name for name in names if name not in dated]
    measured = [name for name in free if key(name).endswith(MEASURES)]
    length = find(free, layout.time) or _named(free, LENGTHS) or next(iter(measured), None)
    ending = find(names, layout.failure_column) or _named(free, ENDINGS)
    # Work orders may have a duration too, which is that of the work.
    if (
        not length
        or layout.event_columns
        or (dated and not (ending and _said(sheet, ending) == {True, False}))
    ):
        return None
    if dated and _named(dated, ("time", "date", "datetime", "timestamp")):
        return None
    if not ending:
        raise RulrayError(
            f"{sheet.source} does not say which lives ended in a failure. It has {some(names, 8)}. "
            "Add a column failed, with 1 or 0, or name it with --failure-column."
        )
    unit = unit_column(sheet.source, [name for name in free if name != length], Layout(unit=layout.unit))
    return _lives(drop_non_data_rows(sheet, length), layout, free, unit, length, ending)


def _named(names: list[str], words: tuple[str, ...]) -> str | None:
    return next((name for wanted in words for name in names if word(name) == wanted), None)


def _said(sheet: Sheet, name: str) -> set[bool | None]:
    return {YES.get(key(text)) for text in pc.unique(as_categories(sheet, name)).drop_null().to_pylist()}


def _lives(
    sheet: Sheet, layout: Layout, names: list[str], unit: str | None, length: str, ending: str
) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    numbers, entry = Numbers(sheet, layout), _named(names, ENTRIES)

    def column(name: str, force: bool = False) -> pd.Series:
        values = numbers.read(name, force=force)
        return (as_categories(sheet, name) if values is None else values).to_pandas()

    end = column(length, True)
    start = column(entry, True).fillna(0) if entry else 0 * end
    if (wrong := ~((end >= start) & (start >= 0) & np.isfinite(end))).any():
        raise sheet.fault(length, int(wrong.argmax()), "is not the age at which a life ended. Correct it.")
    meanings = {
        text: yes != (word(ending) in ("censored", "suspended")) for text, yes in YES.items()
    } | FAILED
    meanings |= {key(code): kind.casefold() == "failure" for code, kind in pairs(layout.event_codes).items()}
    said = as_categories(sheet, ending).to_pandas().fillna("")
    failed = said.map({text: meanings.get(key(text), meanings.get("*")) for text in said.unique()})
    if failed.isna().any():
        remedy = "does not say whether it failed. Write 1 or 0, or give --event-codes 'CODE=failure,*=maintenance'."
        raise sheet.fault(ending, int(failed.isna().argmax()), remedy)
    roles = {
        "component": _named(names, ("component", "comp", "part")),
        "mode": _named(names, ("mode", "failuremode")),
    }
    lives = pd.DataFrame(
        {
            "unit": as_units(sheet, unit).to_pandas() if unit else sheet.rows.astype(str),
            **{
                role: as_categories(sheet, own).to_pandas().fillna("") if own else ""
                for role, own in roles.items()
            },
            "entry": start,
            "span": end - start,
            "failed": failed.astype(bool),
        }
    )
    if word(length) == "time" and not entry and lives.duplicated(["unit", "component"]).any():
        raise RulrayError(
            f"{sheet.source}: these work orders have no dates, so nothing says how long the running lives have lasted. "
            f"Give dates, or a row for each life. If {length} is each life's own length, name it duration."
        )
    others = [name for name in names if name not in (unit, length, ending, entry, *roles.values())]
    measure = next((own for own in MEASURES if own in key(length)), "time units")
    return lives, pd.DataFrame({name: column(name) for name in others}, lives.index), measure
