"""How a user's log files are laid out."""

from __future__ import annotations

import codecs
import contextlib
import re
import zoneinfo
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any

from pydantic import Field

from rulray.core.errors import RulrayError

CHOICES: dict[str, tuple[str, ...]] = {
    "format": ("cmapss",),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": (".", ","),
}
CHOICES |= {"reduce": ("mean", "min", "max", "first", "last")}
TIME_FORMATS = ("number", "unix", "excel")
EVENT_COLUMNS = ("unit", "time", "event", "component", "mode")
EVENT_KINDS = ("failure", "repair", "maintenance", "retired", "acknowledged", "ignore")
ROW = "row"  # as the time column: the rows' own order
NONE = "none"  # switches off what `missing`, `quality` or `failure_column` would find by themselves


@dataclass(frozen=True)
class Layout:
    """What the user said about the files; None leaves the choice to the reader. Names ignore letter case."""

    format: str | None = None  # `cmapss`, or None to go by the file
    unit: str | None = None  # the unit's column; without one, the path names the unit
    time: str | None = None  # the time column, `DATE,TIME` for two columns, or ROW
    tag: str | None = None  # long files: the column that names the sensor
    value: str | None = None  # long files: the column that holds the reading
    timezone: str | None = None  # the zone of timestamps that carry none
    date_order: str | None = None  # `dmy`, `mdy` or `ymd`, where dates read two ways
    decimal: str | None = None  # `.` or `,`, where numbers read two ways
    sheet: str | None = None  # the Excel sheet
    time_format: str | None = None  # a strptime pattern, or one of TIME_FORMATS
    unit_pattern: str | None = None  # the end of a path, with `{unit}` and wildcards
    missing: str | None = None  # `A,B`: values that stand for no reading
    quality: str | None = None  # `COLUMN` or `COLUMN=GOOD,GOOD`: says which readings to trust
    encoding: str | None = None  # of text that is not UTF-8, UTF-16 or Windows-1252
    failure_column: str | None = None  # a column of the log that is 1 at a failure
    event_columns: str | None = None  # work orders: `unit=A,time=B,event=C`
    event_codes: str | None = None  # work orders: `CM=failure,PM=maintenance,*=ignore`
    reduce: str | None = None  # how several rows for one time, such as those of a cycle, become one
    waveform: str | None = None  # `A,B`: channels whose readings are snapshots of acceleration
    sample_rate: str | None = None  # of those, in Hz
    waveform_scale: str | None = None  # g for each unit of their values
    curve: str | None = None  # `A,B`: columns whose readings are curves
    columns: str | None = None  # `A,B`: the names of a snapshot's columns, where its file has no header
    # What earlier files showed, such as the order of their dates. It decides only what a file leaves open.
    settled: dict[str, str] = field(default_factory=dict, hash=False)
    time_kind: str | None = None  # set by `inherited`
    # The table of facts about units, for as long as waveforms are being read.
    facts: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in OPTIONS:
            value, flag = getattr(self, name), "--" + name.replace("_", "-")
            if value is None:
                continue
            if not isinstance(value, str) or not value.strip():
                raise RulrayError(f"{flag} cannot be {value!r}. Give a name, or leave it out.")
            if name in CHOICES and value not in CHOICES[name]:
                choices = " or ".join(map(repr, CHOICES[name]))
                raise RulrayError(f"{flag} cannot be {value!r}. Give {choices}, or leave it out.")
        try:
            zoneinfo.ZoneInfo(self.timezone) if self.timezone else None
        except (KeyError, ValueError, OSError) as error:
            raise RulrayError(
                f"--timezone {self.timezone} is not a known zone. Give one such as Europe/Berlin or UTC."
            ) from error
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError as error:
            raise RulrayError(
                f"--encoding {self.encoding} is not known. Give one such as cp1251 or shift_jis."
            ) from error
        for name in ("sample_rate", "waveform_scale"):
            number = getattr(self, name) or "1"
            if not (re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d\d?)?", number) and float(number) > 0):
                raise RulrayError(f"--{name.replace('_', '-')} cannot be {number!r}. Give a number above 0.")
        if self.time_format and "%" not in self.time_format and self.time_format not in TIME_FORMATS:
            raise RulrayError(
                f"--time-format cannot be {self.time_format!r}. "
                f"Give {', '.join(TIME_FORMATS)} or a pattern such as '%d/%m/%Y %H:%M'."
            )
        if self.unit_pattern and self.unit_pattern.count("{unit}") != 1:
            raise RulrayError("--unit-pattern needs {unit} once. Give one such as 'Data_{unit}_*.csv'.")
        if (
            not set(pairs(self.event_columns)) <= set(EVENT_COLUMNS)
            or "" in pairs(self.event_columns).values()
        ):
            raise RulrayError(
                f"--event-columns cannot be {self.event_columns!r}. Give pairs such as "
                f"unit=ASSET,time=FINISHED, for any of {', '.join(EVENT_COLUMNS)}."
            )
        if not {kind.casefold() for kind in pairs(self.event_codes).values()} <= set(EVENT_KINDS):
            raise RulrayError(
                f"--event-codes cannot be {self.event_codes!r}. Give pairs such as "
                f"CM=failure,PM=maintenance, each with one of {', '.join(EVENT_KINDS)}."
            )

    @property
    def arrays(self) -> list[str]:
        return [*listed(self.waveform), *listed(self.curve)]

    def having_seen(self, shown: Mapping[str, str]) -> Layout:
        """This layout with what one more file showed."""
        settled = settle(self.settled, shown)
        return self if settled == self.settled else replace(self, settled=settled)

    def inherited(self, time_kind: str) -> Layout:
        """The layout of a fleet or model, for files that come later and need not be like the first ones.

        `time_kind` is that of the fleet's clock: `number`, `local` or `zoned`.
        """
        said = {name: value for name in ("date_order", "decimal") if (value := getattr(self, name))}
        return replace(self, date_order=None, decimal=None, settled=self.settled | said, time_kind=time_kind)

    @contextlib.contextmanager
    def remedies(self) -> Iterator[None]:
        """A block whose errors suggest only what the user can do.

        A command that inherits its layout has no flags for reading, so its errors must name none.
        """
        try:
            yield
        except RulrayError as error:
            sentences = re.split(r"(?<=\.) (?=[A-Z-])", str(error))
            kept = [each for each in sentences[1:] if not re.search(r"(^|\s)--[a-z]", each)]
            if self.time_kind is None or len(kept) == len(sentences) - 1:
                raise
            remedy = "Write it as the training files were written, or pass it through `rulray import` first."
            raise type(error)(" ".join([sentences[0], *kept, remedy])) from error


OPTIONS = tuple(each.name for each in fields(Layout) if each.name not in ("settled", "time_kind", "facts"))


def settle(earlier: Mapping[str, str], shown: Mapping[str, str]) -> dict[str, str]:
    """What is known of the files after one more.

    The earliest file decides, but files that disagree on dates or decimals settle nothing.
    """
    disputed = [
        n for n in ("date_order", "decimal") if n in earlier and n in shown and earlier[n] != shown[n]
    ]
    return {**shown, **earlier, **dict.fromkeys(disputed, "")}


def listed(text: str | None) -> list[str]:
    """The items of `A,B`."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def pairs(text: str | None) -> dict[str, str]:
    """The pairs of `A=x,B=y`, with the keys in lower case. `time=DATE,TIME` is one pair."""
    split = (
        item.partition("=")
        for item in re.findall(r"(?i)\s*time\s*=[^,]*,[^,=]+(?=,|$)|[^,]*[^,\s][^,]*", text or "")
    )
    return {name.strip().casefold(): value.strip() for name, _, value in split}
