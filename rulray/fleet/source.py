"""A fleet to read: an imported one, or any files of readings."""

from __future__ import annotations

import contextlib
import datetime as dt
import hashlib
import io
import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rulray.core.errors import RulrayError, some
from rulray.core.storage import File, Location
from rulray.fleet.clock import Clock, Night
from rulray.fleet.cutting import Cutter
from rulray.fleet.events import NO_EVENTS, Events, components_in
from rulray.fleet.failures import Limit
from rulray.fleet.manifest import PART, Manifest
from rulray.fleet.pieces import Piece, Reader
from rulray.fleet.records import FleetLevels, Records
from rulray.fleet.rows import FILE_ROWS, Columns
from rulray.readers.events import Orders, read_work_orders
from rulray.readers.layout import ROW, Layout
from rulray.readers.numbers import unit_names
from rulray.readers.sources import find_files

BATCH_BYTES = 16 << 20  # of files, for one task
VALUE_BYTES = 0.7  # the least that a value counts for, however well it is compressed
SNAPSHOT_WORK = 0.25  # of a byte of readings: snapshots are read once, and only their figures go on
_FOLDER_DAY = re.compile(
    r"(?:^|/)(?:(?:date|day|dt|year)=)?(\d{4})(?:-|/(?:month=)?)(\d\d)(?:-|/(?:day=)?)(\d\d)(?:/|\.[a-z.]+$)"
)


@dataclass(frozen=True)
class Fleet:
    name: str
    files: list[File]
    layout: Layout
    manifest: Manifest | None = None
    events: pa.Table | None = None
    events_name: str = ""
    night: Night | None = None
    days: dict[Location, int] = field(default_factory=dict)
    run_to_failure: bool = False  # each unit fails at its last reading
    limits: tuple[Limit, ...] = ()  # a unit fails when it reaches one
    places: dict[Location, int] = field(default_factory=dict)  # in the whole listing
    units: pa.Table | None = None  # facts about each
    alarms: pa.Table | None = None
    levels: FleetLevels | None = None  # for a model that compares each unit with the rest

    @property
    def imported(self) -> Manifest:
        if self.manifest is None:
            raise self.not_imported()
        return self.manifest

    def not_imported(self) -> RulrayError:
        return RulrayError(
            f"{self.name} is not an imported fleet, so nothing says how its lives ended. Run `rulray import` on it "
            "with --run-to-failure or --events; in Python, give run_to_failure or events."
        )

    @property
    def has_whole_units(self) -> bool:
        """Whether it is known, without reading, that no unit is in two files."""
        return self.manifest is not None and len(self.files) == len(self.manifest.parts)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @cached_property
    def _packing(self) -> float:
        """How many times as large the files count as they are, by the largest. Counters shrink fiftyfold."""
        return (
            _packing_of(max(self.files, key=lambda file: file.size)) if self.size > BATCH_BYTES / 100 else 1.0
        )

    @property
    def work(self) -> float:
        """How much there is to read, in bytes of ordinary files."""
        return (
            self.size * self._packing * (SNAPSHOT_WORK if self.layout.waveform and not self.manifest else 1)
        )

    @property
    def fingerprint(self) -> str:
        listing = "\n".join(f"{file.location} {file.version}" for file in self.files)
        listing += f"{self.run_to_failure or ''}{self.limits or ''}"
        listing += f"{self.events.to_pydict() if self.events is not None else ''}"
        listing += "".join(str(table.to_pydict()) for table in (self.units, self.alarms) if table is not None)
        return hashlib.sha256(listing.encode()).hexdigest()[:16]

    def or_limits(self, limits: tuple[Limit, ...]) -> Fleet:
        """The fleet with a model's limits, unless it has its own or ran to failure."""
        return self if self.limits or self.run_to_failure else replace(self, limits=limits)

    def reader(self, columns: Columns, clock: Clock) -> Reader:
        return Reader(
            replace(self.layout, facts=self.units if self.layout.waveform else None), columns, clock.kind
        )

    def cutter(self, columns: Columns, clock: Clock) -> Cutter:
        events = NO_EVENTS
        if self.events is not None:
            with self.layout.remedies():
                events = Events.from_table(self.events, clock, self.layout.timezone, self.events_name)
        return Cutter(
            columns, clock, events, self.run_to_failure, self.night, self.limits, self.records(clock)
        )

    def records(self, clock: Clock) -> Records:
        records = Records.of(self.units, self.alarms, clock, self.layout.timezone, self.events, self.night)
        return replace(records, levels=self.levels)

    def with_named_parts(self) -> Fleet:
        """An imported fleet whose components are those of its present work orders."""
        manifest = self.imported
        columns = replace(manifest.columns, components=components_in(self.events, self.events_name))
        return replace(self, manifest=replace(manifest, columns=columns))

    @cached_property
    def batches(self) -> list[list[Piece]]:
        """The files in order, about BATCH_BYTES at a time."""
        batches: list[list[Piece]] = []
        room, most = 0.0, BATCH_BYTES / self._packing
        for file in self.files:
            order = self.places.get(file.location, 0) * FILE_ROWS
            whole = Piece(file.location, file.size, self.days.get(file.location), None, order)
            large = file.size > 2 * most and not self.has_whole_units and self.layout.time != ROW
            for piece in _row_groups(whole, most) if large else [whole]:
                if room <= 0:
                    batches.append([])
                    room = most
                batches[-1].append(piece)
                room -= (
                    piece.size + (16 << 10) / self._packing
                )  # opening a file costs about as much as reading this
        return batches


def _metadata(file: Location) -> pq.FileMetaData | None:
    """A Parquet file's footer.

    None for another kind of file, and for a damaged one, whose fault the reader will name.
    """
    with contextlib.suppress(pa.ArrowException, RulrayError):
        if file.suffix == ".parquet":
            with file.open() as handle:
                return pq.read_metadata(handle)
    return None


@lru_cache(maxsize=8)
def _packing_of(file: File) -> float:
    metadata = _metadata(file.location)
    return max(VALUE_BYTES * metadata.num_rows * metadata.num_columns / file.size, 1) if metadata else 1.0


def _row_groups(file: Piece, most: float) -> list[Piece]:
    if not (metadata := _metadata(file.location)):
        return [file]
    count = metadata.num_row_groups
    first = np.cumsum([file.order, *(metadata.row_group(group).num_rows for group in range(count))])
    runs = np.array_split(np.arange(count), min(math.ceil(file.size / most), count))
    return [
        replace(file, size=file.size * len(run) // count, row_groups=tuple(run.tolist()), order=first[run[0]])
        for run in runs
    ]


def _folder_day(path: str) -> int | None:
    found = _FOLDER_DAY.search(path)
    try:
        return Night(dt.date(*map(int, found.groups()))).day if found else None
    except ValueError:
        return None


def open_fleet(url: str, layout: Layout, events: Orders | None = None, date: dt.date | None = None) -> Fleet:
    """List what is at `url` as it was at the end of `date`. `events` replaces an imported fleet's own."""
    root = Location(url)
    manifest = Manifest.load(root)
    files = find_files(url)
    table, events_name = None, url
    if manifest:
        layout = replace(manifest.layout, timezone=manifest.layout.timezone or layout.timezone)
        layout = layout.inherited(manifest.clock.kind)
        # Parts of an import that is under way or was cut short do not count; files that users added do.
        listed = set(manifest.parts)
        files = [f for f in files if f.location.name in listed or not re.fullmatch(PART, f.location.name)]
        if lost := listed - {file.location.name for file in files}:
            raise RulrayError(f"{url} has lost {some(sorted(lost))}. Import the fleet again.")
        if manifest.events and events is None:
            table = _stored_table(root / manifest.events)
    elif any(re.fullmatch(PART, file.location.name) for file in files):
        raise RulrayError(
            f"{url} holds parts of a fleet, but no _fleet.json beside them. Import the fleet again."
        )
    elif len(files) == 1 and not layout.time_kind:
        layout = layout.having_seen({"joined": "yes"})  # among several files, each is one unit
    if events is not None:
        table, events_name = read_work_orders(events, layout)
    days = {f.location: day for f in files if (day := _folder_day(f.location.below(root))) is not None}
    night = Night(date, layout.timezone) if date else None
    if night:
        files = [file for file in files if days.get(file.location, night.day) <= night.day]
        if not files:
            raise RulrayError(f"{url} has no files dated {date} or earlier. Choose a later --date.")
    return Fleet(
        url,
        files,
        layout,
        manifest,
        table,
        events_name,
        night,
        days,
        bool(manifest and manifest.run_to_failure),
        manifest.limits if manifest else (),
        {file.location: place for place, file in enumerate(files)},
        _stored_table(root / manifest.units) if manifest and manifest.units else None,
        _stored_table(root / manifest.alarms) if manifest and manifest.alarms else None,
    )


def _stored_table(file: Location) -> pa.Table:
    try:
        table = pq.read_table(io.BytesIO(file.read_bytes()))
    except pa.ArrowException as error:
        raise RulrayError(f"{file} is damaged. Import the fleet again.") from error
    return table.set_column(0, "unit", unit_names(table["unit"].combine_chunks()))
