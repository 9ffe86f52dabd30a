"""Running a function over a fleet in batches of whole lives, wherever their rows lie."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError
from rulray.engine.data import map_buckets, map_rows
from rulray.engine.resources import available, require_shared
from rulray.engine.tasks import run_each
from rulray.features.survey import Survey, merge, survey
from rulray.fleet.clock import Clock
from rulray.fleet.cutting import Cutter
from rulray.fleet.lives import Lives
from rulray.fleet.pieces import Piece
from rulray.fleet.rows import Columns
from rulray.fleet.source import Fleet
from rulray.readers.layout import Layout
from rulray.readers.logs import read_units

ReadPieces = Callable[[Sequence[Piece]], pa.Table]


def map_units[Result](
    fleet: Fleet, read: ReadPieces, function: Callable[[pa.Table], Result], gpus: float = 0
) -> Iterator[Result]:
    """`function` of tables of whole units. Rows move between workers only if a unit is in two batches of files."""
    require_shared(reads=[file.location for file in fleet.files[:1]])
    batches = fleet.batches
    reads = [partial(read, batch) for batch in batches]
    if len(batches) == 1 or fleet.has_whole_units or _hold_whole_units(fleet):
        return map_rows(reads, function, gpus)
    buckets = max(len(batches), available("CPU"))
    results = map_buckets(reads, lambda _, rows: [function(rows)] if rows.num_rows else [], buckets, gpus)
    return chain.from_iterable(results)


def _hold_whole_units(fleet: Fleet) -> bool:
    if fleet.days or fleet.layout.arrays or any(file.location.suffix != ".parquet" for file in fleet.files):
        return False  # daily files never do, and text would have to be parsed twice to know
    units = pa.chunked_array(run_each(partial(_units, fleet.layout), fleet.batches))
    return bool(pc.count_distinct(units).as_py() == len(units))


def _units(layout: Layout, pieces: list[Piece]) -> pa.Array:
    return pc.unique(
        pa.chunked_array([read_units(p.location, layout, p.row_groups) for p in pieces], pa.string())
    )


def map_lives[Result](
    fleet: Fleet, columns: Columns, clock: Clock, function: Callable[[Lives], Result], gpus: float = 0
) -> Iterator[Result]:
    """`function` of each batch of lives. Fails at the end if the fleet is empty or lacks one of the columns."""
    on_rows, found, any_units = partial(_on_lives, fleet.cutter(columns, clock), function), set(), False
    for names, results in map_units(fleet, fleet.reader(columns, clock).read, on_rows, gpus):
        found.update(names)
        any_units |= bool(results)
        yield from results
    check_found(fleet, columns, found, any_units)


def _on_lives[Result](
    cutter: Cutter, function: Callable[[Lives], Result], rows: pa.Table
) -> tuple[list[str], list[Result]]:
    lives = cutter.cut(rows)
    return rows.column_names, [function(lives)] if len(lives) else []


def survey_fleet(fleet: Fleet, columns: Columns, clock: Clock) -> Survey:
    """One pass for the table of lives and a sample of the readings."""
    batch = partial(survey, columns=columns, share=min(2 / len(fleet.batches), 1))
    return merge(list(map_lives(fleet, columns, clock, batch)))


def check_found(fleet: Fleet, columns: Columns, found: Collection[str], any_units: bool) -> None:
    if not any_units:
        until = f" up to {fleet.night.date}" if fleet.night else ""
        raise RulrayError(
            f"{fleet.name} has no readings{until}. Check the path{' and --date' if until else ''}."
        )
    columns.require(found, fleet.name)
