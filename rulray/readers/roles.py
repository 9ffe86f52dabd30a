"""Which columns hold the unit, the time, and a long file's tag and value, going by their names."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rulray.core.errors import RulrayError, some
from rulray.readers.layout import ROW, Layout
from rulray.readers.sheet import find, key

MACHINES = ("unit", "machine", "asset", "engine", "equipment", "device", "pump", "turbine", "serial")
_LABELS = ("id", "name", "no", "nr", "num", "number")
UNITS = {noun + end for noun in MACHINES for end in ("", *_LABELS)}
# These can name a part of a machine too, so they count only where no column above is present.
_OTHER_NOUNS = ("unique", "series", "item", "cell", "battery", "bearing", "motor", "drive", "vehicle")
OTHER_UNITS = {noun + end for noun in _OTHER_NOUNS for end in _LABELS} | {"series"}
STAMPS = {"timestamp", "datetime", "date/time", "dateandtime", "ts", "eventtime"}
STAMPS |= {"timeutc", "timestamputc", "datetimeutc"}
CYCLES = {"cycle", "cycles", "timecycles", "timeincycles", "cyclenumber"}
HOURS = {"hours", "runhours", "runninghours", "operatinghours"}
TIMES = STAMPS | CYCLES | HOURS | {"time", "date"}
# These often sit beside the real time column, so they count only where there is no other.
PERIODS = {"hour", "day", "week", "month", "yearmonth", "quarter", "year", "period", "step", "t", "ds"}
TAGS = {"tag", "tagname", "sensor", "sensorname", "sensorid", "signal", "variable", "metric", "parameter"}
TAGS |= {"field", "varname"}
VALUES = {"value", "reading", "val", "varvalue"}


class NoTimeError(RulrayError):
    """No column was named as the time, and none has a usual name for it."""


@dataclass(frozen=True)
class Roles:
    """Column names as the file spells them."""

    unit: str | None  # None: the path names the unit
    time: tuple[str, ...]  # one column, a date and a time of day, or none where rows are counted
    date: str | None = None  # a `date` column beside the time column
    tag: str | None = None
    value: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.unit, *self.time, self.date, self.tag, self.value) if name]


@lru_cache(maxsize=8192)
def word(name: str) -> str:
    """The key of a name without a closing remark in brackets: `Time (h)` is `time`."""
    return re.sub(r"(?<=.)[(\[].*[)\]]$", "", key(name))


def time_words(layout: Layout) -> set[str]:
    given = [layout.time, *layout.time.split(",")] if layout.time else []
    return TIMES | PERIODS | {word(name) for name in given}


def header_words(layout: Layout) -> set[str]:
    """The names that mark a row as the header."""
    given = {word(name) for name in (layout.unit, layout.tag, layout.value) if name}
    return UNITS | {"id"} | TAGS | VALUES | time_words(layout) | given


def find_roles(source: str, names: Sequence[str], layout: Layout, folders: Collection[str] = ()) -> Roles:
    """The roles that these column names show.

    `folders` are the partitions above the file. `time` is empty if no name tells.
    """
    time = _time_columns(source, names, layout, folders)
    date = find([name for name in names if name not in time], "date") if len(time) == 1 else None
    tag, value = _long_columns(source, [*names, *folders], layout)
    others = [name for name in names if name not in (*time, tag, value)]
    return Roles(unit_column(source, others, layout, folders), time, date, tag, value)


def usual(source: str, names: Sequence[str], words: Collection[str], role: str) -> str | None:
    """The one column with a usual name for `role`."""
    found = [name for name in names if word(name) in words]
    if len(found) > 1:
        remedy = f"Choose one with --{role}." if role != "rul" else f"Name one of them {role}."
        raise RulrayError(f"{source}: any of {some(found)} could be the {role} column. {remedy}")
    return found[0] if found else None


def unit_column(
    source: str, names: Sequence[str], layout: Layout, folders: Collection[str] = ()
) -> str | None:
    """The column that holds the unit, or None if the path names it."""
    for wanted in (layout.unit, "unit"):
        if wanted == "unit" and layout.unit_pattern and not layout.time_kind:
            return None
        if find(names, wanted) or find(folders, wanted):
            return find(names, wanted)
    if layout.unit:
        raise _absent(source, names, layout.unit, "unit")
    if layout.unit_pattern:
        return None
    if name := usual(source, names, UNITS, "unit") or find(names, "id"):
        return name
    return None if any(word(name) in UNITS for name in folders) else usual(source, names, OTHER_UNITS, "unit")


def _time_columns(
    source: str, names: Sequence[str], layout: Layout, folders: Collection[str]
) -> tuple[str, ...]:
    offered = [*names, *folders]
    if name := find(offered, layout.time):
        return (name,)
    if layout.time and "," in layout.time:
        date, clock = (find(offered, part) for part in layout.time.split(",", 1))
        if date and clock:
            return (date, clock)
    if layout.time == ROW and not layout.time_kind:
        return ()
    if name := find(names, "time"):
        return (name,)
    if layout.time == ROW:
        return ()
    if layout.time:
        raise _absent(source, names, layout.time, "time")
    for words in (TIMES - HOURS - {"date"}, HOURS | {"date"}, PERIODS):
        if name := usual(source, names, words, "time"):
            return (name,)
    return ()


def _long_columns(source: str, names: Sequence[str], layout: Layout) -> tuple[str | None, str | None]:
    tag, value = find(names, layout.tag), find(names, layout.value)
    # A model keeps the layout of its long logs, and may then be given wide files in the standard form.
    standard = not tag and not value and find(names, "unit") and find(names, "time")
    for role, given, found in (("tag", layout.tag, tag), ("value", layout.value, value)):
        if given and not found and not standard:
            raise _absent(source, names, given, role)
    others = [name for name in names if name not in (find(names, layout.unit), tag, value)]
    tags = [tag] if tag else [name for name in others if word(name) in TAGS]
    values = [value] if value else [name for name in others if word(name) in VALUES]
    if not (tags or values) and (entity := find(others, "entity_id")) and (state := find(others, "state")):
        return entity, state
    if len(tags) == len(values) == 1:
        return tags[0], values[0]
    if tag or value or (tags and values):
        raise RulrayError(f"{source} looks like a long file. Name both its columns, with --tag and --value.")
    return None, None


def _absent(source: str, names: Sequence[str], wanted: str, role: str) -> RulrayError:
    return RulrayError(f"{source} has no column {wanted}. It has {some(names, 8)}. Check --{role}.")
