"""Reading the files of a fleet, piece by piece."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rulray.core.storage import Location
from rulray.fleet.manifest import PART
from rulray.fleet.rows import ORDER, RESETS, Columns, join_rows, to_rows
from rulray.readers.layout import NONE, Layout
from rulray.readers.logs import DAY, FAILED, Log, read_log, sheet_log
from rulray.readers.sheet import TwoWaysError
from rulray.readers.small_files import is_small_text, read_together
from rulray.readers.snapshots import is_snapshot, read_snapshots

# Import has cleaned the parts of a fleet already.
AS_STORED = Layout(time="time", time_format="number", missing=NONE, quality=NONE)


@dataclass(frozen=True)
class Piece:
    """A file, or some row groups of a large Parquet file."""

    location: Location
    size: int
    day: int | None = None  # from a folder named for a date
    row_groups: tuple[int, ...] | None = None
    order: float = 0  # of its first row, as in the column ORDER

    @property
    def is_part(self) -> bool:
        return bool(re.fullmatch(PART, self.location.name))


def read_pieces(
    pieces: Sequence[Piece],
    layout: Layout,
    numbers: Sequence[str] | None = None,
    categories: Sequence[str] = (),
    waiting: list[Piece] | None = None,
) -> Iterator[tuple[list[Piece], Log]]:
    """Each log, and the one or more pieces that it holds. Its rows say when they arrived, if anything tells.

    With `waiting`, a piece that reads two ways is put there, for later files to settle.
    """
    if numbers is not None:
        numbers = (*numbers, FAILED, RESETS)
    left = dict(enumerate(pieces))
    snapshots = [
        (i, piece) for i, piece in left.items() if not piece.is_part and is_snapshot(piece.location, layout)
    ]
    keyed = replace(layout, unit="unit", time="time", unit_pattern=None, quality=NONE, failure_column=None)
    with layout.remedies():
        for indices, sheet in read_snapshots(
            [(piece.location, piece.size) for _, piece in snapshots], layout
        ):
            log = sheet_log(sheet, keyed, numbers, categories)
            which = np.array([snapshots[index][0] for index in indices])
            yield [pieces[index] for index in which], _with_arrival(log, pieces, which)
            layout = _informed(layout, log)
    for index, _ in snapshots:
        del left[index]
    small = {i: piece.location for i, piece in left.items() if is_small_text(piece.location, piece.size)}
    for log, which, indices in read_together(small, layout, numbers, categories):
        layout = _informed(layout, log)
        yield [left.pop(index) for index in indices], _with_arrival(log, pieces, which)
    for piece in left.values():
        try:
            log = read_log(piece.location, _layout_of(piece, layout), numbers, categories, piece.row_groups)
        except TwoWaysError:
            if waiting is None:
                raise
            waiting.append(piece)
            continue
        layout = _informed(layout, log)
        yield [piece], log if piece.is_part else _with_arrival(log, [piece], None)


def _layout_of(piece: Piece, layout: Layout) -> Layout:
    if piece.is_part:
        return AS_STORED
    if layout.format and layout.time_kind and piece.location.suffix in (".csv", ".tsv", ".xlsx"):
        return replace(layout, format=None)  # a model of NASA's files can score ordinary ones
    return layout


def _informed(layout: Layout, log: Log) -> Layout:
    """The layout with what this log showed, so that kW in one file follows W in the file before.

    One file with no time says nothing of the next.
    """
    new = {name: value for name, value in log.shown.items() if name not in (*layout.settled, "time")}
    return layout.having_seen(new) if new else layout


def _with_arrival(log: Log, pieces: Sequence[Piece], which: np.ndarray | None) -> Log:
    """The log with the day and the order in which its rows arrived.

    `which` is each row's piece, if there are several. Timestamps need no order.
    """
    table, chosen = log.table, 0 if which is None else which
    if DAY not in table.column_names and any(piece.day is not None for piece in pieces):
        days = pa.array([piece.day for piece in pieces], pa.date32())
        table = table.append_column(
            DAY, pa.repeat(days[0], len(table)) if which is None else days.take(which)
        )
    if table["time"].type == pa.float64():
        order = np.array([piece.order for piece in pieces], float)[chosen] + np.arange(len(table))
        table = table.append_column(ORDER, pa.array(order))
    return replace(log, table=table)


@dataclass(frozen=True)
class Reader:
    """Reads pieces into rows. It is small, so it travels to every task."""

    layout: Layout
    columns: Columns
    kind: str

    def read(self, pieces: Sequence[Piece]) -> pa.Table:
        logs = read_pieces(pieces, self.layout, self.columns.numbers, self.columns.texts)
        with self.layout.remedies():
            return join_rows(
                to_rows(log.table, self.kind, held[0].location, self.columns) for held, log in logs
            )
