"""What columns a set of log files holds, what the files settle about each other, and which role each column gets."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.fleet.clock import TIME_WORDS, time_kind
from rulray.fleet.curves import change_names
from rulray.fleet.pieces import Piece, read_pieces
from rulray.fleet.rows import ORDER, RESETS, Columns
from rulray.readers.arrays import SPECTRUM, point_names
from rulray.readers.layout import Layout, settle
from rulray.readers.logs import DAY, FAILED, FAILURE_WORDS, SOUND_WORDS, Log
from rulray.readers.markers import Marker, bounded
from rulray.readers.numbers import SENSOR_VALUES
from rulray.readers.paths import DATE_IN_NAME, stem
from rulray.readers.sheet import MAX_COLUMNS, find, key

MOST_NOTES = 20  # of those with a tally, and as many of the others
TALLY = re.compile(r"(.*) \(([\d,]+) (cells|rows|files)\)")
FAILURE_NAMES = {"failure", "failed", "fail", "event", "broken", "breakdown", "machinefailure", "isfailure"}
FAILURE_NAMES |= {"failureflag", "failureevent", "isfailed"}


@dataclass
class Inventory:
    spelling: dict[str, str] = field(default_factory=dict)  # by lower-case name, as first met
    numbers: Counter[str] = field(default_factory=Counter)  # cells, by lower-case name
    texts: Counter[str] = field(default_factory=Counter)
    varied: set[str] = field(default_factory=set)  # some file has too many numbers there for a category
    not_flags: set[str] = field(default_factory=set)  # named like a failure column, but not 0 or 1
    states: set[str] = field(default_factory=set)  # columns of a few words, among them one for a failure
    kinds: dict[str, str] = field(default_factory=dict)  # a file for each kind of time met
    # By a note's words and what it counts, if anything: its first file, its number of files, and its tally.
    notes: dict[tuple[str, str], tuple[str, int, int]] = field(default_factory=dict)
    settled: dict[str, str] = field(default_factory=dict)  # for `Layout.having_seen`
    unsettled: list[Piece] = field(default_factory=list)  # read two ways, and are not counted yet
    dated: dict[str, list[str]] = field(default_factory=dict)  # files that name units, by name less its date
    markers: Counter[Marker] = field(default_factory=Counter)

    @property
    def lists(self) -> list[str]:
        """Columns of arrays that nothing was said about."""
        return [
            words.partition(":")[0] for words, _ in self.notes if "it holds" in words and "list<" in words
        ]

    @classmethod
    def take(cls, layout: Layout, pieces: Sequence[Piece], *, last: bool = False) -> Inventory:
        """Read the `pieces`, and note what they hold.

        Unless this is the `last` try, a file that reads two ways is left unsettled.
        """
        inventory = cls()
        for held, log in read_pieces(pieces, layout, waiting=None if last else inventory.unsettled):
            inventory.count(held, log)
        return inventory

    def count(self, pieces: list[Piece], log: Log) -> None:
        piece, table, file = pieces[0], log.table, pieces[0].location.name
        one = Inventory(notes=_tallied(log.notes if len(table) else ["has no rows"], file, len(pieces)))
        one.settled, one.markers = log.shown, log.markers
        if len(table):
            kind = time_kind(table["time"].type)
            one.kinds[kind] = str(piece.location)
            if log.by_file_name and kind != "number" and DATE_IN_NAME.search(name := stem(file)):
                one.dated[f"{piece.location.parent}/{DATE_IN_NAME.sub('*', name)}"] = [name]
        for name, column in zip(table.column_names, table.columns):
            if name in ("unit", "time", DAY, FAILED, RESETS, ORDER):
                continue
            one.spelling[lower := name.casefold()] = name
            if pa.types.is_floating(column.type):
                values = column.to_numpy()
                values = values[np.isfinite(values)]
                one.numbers[lower] += len(values)
                if lower not in self.varied and len(np.unique(values[:1000])) >= SENSOR_VALUES:
                    one.varied.add(lower)
                is_flag = key(name) in FAILURE_NAMES and bool(np.isin(values, (0, 1)).all())
            else:
                one.texts[lower] += len(column) - column.null_count
                is_flag = key(name) in FAILURE_NAMES and _are_flags(column)
                words = pc.utf8_lower(pc.unique(column))
                if (
                    not is_flag
                    and len(words) < 10
                    and pc.is_in(words, pa.array(["broken", "failed"])).true_count
                ):
                    one.states.add(name)
            if key(name) in FAILURE_NAMES and not is_flag:
                one.not_flags.add(lower)
        self.add(one)

    def add(self, other: Inventory) -> None:
        self.spelling |= {key: name for key, name in other.spelling.items() if key not in self.spelling}
        self.numbers.update(other.numbers)
        self.texts.update(other.texts)
        self.markers = bounded(self.markers + other.markers) if other.markers else self.markers
        self.varied |= other.varied
        self.states |= other.states
        self.not_flags |= other.not_flags
        self.kinds = other.kinds | self.kinds
        for note, (file, files, tally) in other.notes.items():
            if (
                note in self.notes
                or sum(bool(counted) == bool(note[1]) for _, counted in self.notes) < MOST_NOTES
            ):
                first, earlier_files, earlier_tally = self.notes.get(note, (file, 0, 0))
                self.notes[note] = first, earlier_files + files, earlier_tally + tally
        self.settled = settle(self.settled, other.settled)
        self.unsettled += other.unsettled
        for pattern, names in other.dated.items():
            self.dated[pattern] = [*dict.fromkeys(self.dated.get(pattern, []) + names)][:2]
        if len(self.spelling) > MAX_COLUMNS:
            raise RulrayError(f"The files have more than {MAX_COLUMNS:,} columns between them. Export fewer.")

    def remarks(self) -> list[str]:
        """The reader's notes, each once."""
        return [
            f"{file}{f' and {files - 1:,} more' if files > 1 else ''}: {words}"
            + (f" ({tally:,} {counted})" if counted else "")
            for (words, counted), (file, files, tally) in self.notes.items()
        ]

    def check_file_names(self) -> None:
        """Refuse file names that leave it unclear what a unit is.

        `P7_2026-03-04` and `P7_2026-03-05` may be one pump on two days, or two tests.
        """
        for pattern, names in self.dated.items():
            if len(names) > 1:
                before, _, after = pattern.rpartition("/")[2].partition("*")
                example = (
                    "{unit}/*"
                    if not (before or after)
                    else f"{{unit}}{before[-1]}*"
                    if before
                    else f"*{after[0]}{{unit}}"
                )
                raise RulrayError(
                    f"The files {names[0]} and {names[1]} have no unit column, and their names differ only by "
                    f"a date. If they are one unit, say where its name is, as in --unit-pattern '{example}'. "
                    "If each file is a unit, give --unit-pattern '{unit}'."
                )

    def failure_column(self, taken: Sequence[str]) -> str | None:
        """The one column that by its name and its values marks failures, unless it is `taken`."""
        found = [
            n for lower, n in self.spelling.items() if key(n) in FAILURE_NAMES and lower not in self.not_flags
        ]
        found = [name for name in found if self.numbers[name.casefold()] + self.texts[name.casefold()]]
        found = [name for name in found if not find(taken, name)]
        if len(found) > 1:
            raise RulrayError(
                f"Any of {some(found)} could mark the failures. Choose one with --failure-column."
            )
        return found[0] if found else None

    def kind(self, source: str) -> str:
        if not self.kinds:
            raise RulrayError(f"{source} has no readings. Check the export.")
        if len(self.kinds) > 1:
            found = " and ".join(f"{TIME_WORDS[kind]} in {file}" for kind, file in self.kinds.items())
            remedy = "Give one kind of time." if "number" in self.kinds else "Name the zone with --timezone."
            raise RulrayError(f"Time holds {found}. {remedy}")
        return next(iter(self.kinds))

    def named(self, names: Sequence[str], flag: str) -> tuple[str, ...]:
        if unknown := [name for name in names if name.casefold() not in self.spelling]:
            raise RulrayError(
                f"{flag}: there is no column {some(unknown)}. There are {some(self.spelling.values(), 30)}."
            )
        return tuple(dict.fromkeys(self.spelling[name.casefold()] for name in names))

    @property
    def text_columns(self) -> tuple[str, ...]:
        mostly_text = (key for key in self.spelling if self.texts[key] > self.numbers[key])
        return tuple(self.spelling[key] for key in mostly_text if key not in self.varied)

    def roles(
        self,
        settings: Sequence[str],
        sensors: Sequence[str],
        ignore: Sequence[str],
        running: str | None,
        meter: str | None = None,
        curves: Sequence[str] = (),
    ) -> tuple[Columns, dict[str, str]]:
        """The roles, and why each column that has none is left out."""
        settings, sensors = self.named(settings, "--settings"), self.named(sensors, "--sensors")
        ignore, state = self.named(ignore, "--ignore"), self.named([running] if running else [], "--running")
        counter = self.named([meter] if meter else [], "--meter")
        if set(counter) & set(self.text_columns):
            raise RulrayError(f"--meter: {meter} holds text. Name the column of running hours or distance.")
        text, used, left_out = self.text_columns, [], {}
        points = {point for curve in curves for point in point_names(curve)}
        for name in self.spelling.values():
            if (
                name in (*settings, *state, *counter)
                or name in points
                or (name in text and name.endswith(SPECTRUM))
            ):
                continue
            if name in ignore or (sensors and name not in sensors):
                left_out[name] = "as asked"
            elif name in text:
                left_out[name] = "text; name it in --settings to use it as a category"
            else:
                used.append(name)
        used = [*used, *(name for curve in curves for name in change_names(curve))] or list(counter)
        if not used:
            names = [*self.spelling.values(), *self.lists]
            raise RulrayError(
                f"No column of numbers is left to use as a sensor among {some(names, 30)}. "
                + (
                    "Name a column of arrays with --waveform and --sample-rate, or with --curve."
                    if self.lists
                    else "Check the file and the flags."
                )
            )
        categories = tuple(name for name in (*settings, *state) if name in text)
        return Columns(
            tuple(used),
            settings,
            state[0] if state else None,
            categories,
            meter=next(iter(counter), None),
            curves=tuple(curves),
        ), left_out


def _tallied(notes: Sequence[str], file: str, files: int) -> dict[tuple[str, str], tuple[str, int, int]]:
    """A file's notes, keyed without their tallies, so that the same finding in many files adds up to one note."""
    found = (match.groups() if (match := TALLY.fullmatch(note)) else (note, "0", "") for note in notes)
    return {(words, counted): (file, files, int(tally.replace(",", ""))) for words, tally, counted in found}


def _are_flags(column: pa.ChunkedArray) -> bool:
    words = pc.utf8_lower(pc.unique(column).drop_null())
    return bool(pc.is_in(words, pa.concat_arrays([FAILURE_WORDS, SOUND_WORDS])).false_count == 0)
