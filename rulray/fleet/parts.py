"""Writing the parts of a fleet: whole units, in time order, a row per unit and time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rulray.core.storage import Location
from rulray.fleet.clock import TIME_TYPES, Clock, time_values
from rulray.fleet.cutting import Cutter, check_lengths
from rulray.fleet.events import Events
from rulray.fleet.pieces import Piece, read_pieces
from rulray.fleet.readings import differ
from rulray.fleet.rows import ORDER, RESETS, Columns, join_rows, sort_order, stable_hash, to_rows, unit_codes
from rulray.readers.layout import Layout
from rulray.readers.logs import DAY, FAILED
from rulray.readers.unlabelled import RepeatedTimeError, repeated_time_remedy

SAMPLED = 100_000  # rows of a column, to choose its encoding


@dataclass(frozen=True)
class WrittenFile:
    name: str
    units: np.ndarray
    rows: int
    start: float
    stop: float
    repeats: int  # rows merged into others
    resets: int
    gaps: np.ndarray  # the distinct times between a unit's readings
    counts: np.ndarray  # and how often each occurs
    # Of the failure column: the rows that it marks, their unbroken runs, and the units whose last row it marks.
    flags: tuple[int, int, int]
    firsts: np.ndarray  # [units] what the meter, or else the time, first read
    gains: np.ndarray  # [2, some readings] of the meter and of the time since the one before


@dataclass(frozen=True)
class PartWriter:
    """Writes batches of whole units as the fleet's files.

    Every column is stored, used or not: another model may need it.
    """

    source: str
    layout: Layout
    kind: str
    columns: Columns
    numbers: tuple[str, ...]
    texts: tuple[str, ...]
    events: Events
    folder: Location
    tag: str  # of this import
    flags_end_lives: bool = True  # else the failure column is only counted

    def read(self, pieces: Sequence[Piece]) -> pa.Table:
        logs = (log.table for _, log in read_pieces(pieces, self.layout, self.numbers, self.texts))
        return join_rows(log.set_column(1, "time", time_values(log["time"])) for log in logs)

    def write(self, log: pa.Table) -> WrittenFile:
        """Write one file of whole units.

        A part is named for its units, so a task that runs twice writes the same file.
        """
        names, code = unit_codes(log)
        file = self.folder / f"part-{self.tag}-{stable_hash(min(names)):015d}.parquet"
        check_lengths(names, np.bincount(code))
        time = log["time"].to_numpy()
        order, cutter = sort_order(code, time), Cutter(self.columns, Clock(self.kind), self.events)
        resets = cutter.resets(self._rows(log), names, code, order) if self.kind == "number" else None
        spent = (ORDER, RESETS) if self.kind == "number" else (DAY, RESETS)
        log = log.drop_columns([name for name in spent if name in log.column_names])
        run = code
        if resets is not None:
            log = log.append_column(RESETS, pa.array(resets))
            run = np.unique(code * (resets.max() + 1) + resets, return_inverse=True)[1]
            order = sort_order(run, time)
        if (np.diff(order) < 0).any():
            log, run = log.take(order), run[order]
        gaps = np.diff(log["time"].to_numpy())[np.diff(run) == 0]
        if repeats := int((gaps == 0).sum()):
            self._refuse_conflicts(log, run)
            log = _merge_repeats(log)
        file.write_bytes(self._encode(log))
        counter = self.columns.meter or "time"
        counts = log[counter].to_numpy() if counter in log.column_names else np.full(len(log), np.nan)
        begins = np.diff(unit_codes(log)[1], prepend=-1) != 0
        firsts, later = counts[begins], np.flatnonzero(~begins)[:: len(log) // 10_000 + 1]
        gains = np.array([column[later] - column[later - 1] for column in (counts, log["time"].to_numpy())])
        gaps, counts = np.unique(gaps[gaps > 0], return_counts=True)
        thin = len(gaps) // 10_000 + 1
        counts = np.add.reduceat(counts, np.arange(0, len(gaps), thin)) if len(gaps) else counts
        restarts = int(run.max() + 1 - len(names))
        return WrittenFile(
            file.name,
            names,
            len(log),
            time.min(),
            time.max(),
            repeats,
            restarts,
            gaps[::thin],
            counts,
            _flags(log),
            firsts,
            gains,
        )

    def _rows(self, log: pa.Table) -> pa.Table:
        wanted = ("unit", "time", *self.columns.names, DAY, ORDER, RESETS)
        return to_rows(log.select([name for name in wanted if name in log.column_names]), "number", "")

    def _encode(self, log: pa.Table) -> pa.Buffer:
        stored = {
            "unit": log["unit"],
            "time": Clock(self.kind).to_arrow(log["time"].to_numpy()).cast(TIME_TYPES[self.kind]),
        }
        for names, kind in ((self.numbers, pa.float64()), (self.texts, pa.string())):
            stored |= {n: log[n] if n in log.column_names else pa.nulls(log.num_rows, kind) for n in names}
        further = {DAY: "date", RESETS: RESETS} | ({FAILED: FAILED} if self.flags_end_lives else {})
        stored |= {spelling: log[name] for name, spelling in further.items() if name in log.column_names}
        chosen = {name: _encoding(column) for name, column in stored.items()}
        content = pa.BufferOutputStream()
        pq.write_table(
            pa.table(stored),
            content,
            compression="lz4",
            use_dictionary=[name for name in stored if chosen[name] == "dictionary"],
            use_byte_stream_split=[name for name in stored if chosen[name] == "planes"],
        )
        return content.getvalue()

    def _refuse_conflicts(self, log: pa.Table, run: np.ndarray) -> None:
        """Raise if two different rows have the same unit and time. `log` is in order of `run` and time."""
        time, rows = log["time"].to_numpy(), self._rows(log)
        starts = np.flatnonzero(np.append(True, (np.diff(run) != 0) | (np.diff(time) != 0)))
        conflict = np.zeros(len(starts), bool)
        for name in {*self.columns.sensors, *self.columns.settings}.intersection(rows.column_names):
            low, high = (pick.reduceat(rows[name].to_numpy(), starts) for pick in (np.fmin, np.fmax))
            conflict |= differ(low, high)
        if conflict.any():
            first, others, clock = starts[conflict.argmax()], int(conflict.sum()) - 1, Clock(self.kind)
            remedy = repeated_time_remedy(clock.to_arrow(time[[first]])[0].as_py(), conflict.mean())
            raise RepeatedTimeError(
                f"{self.source}: unit {log['unit'][first]} has two different rows for "
                f"{clock.show(time[first])}{f' (and {others:,} more such times)' if others else ''}. {remedy}"
            )


def _encoding(column: pa.Array | pa.ChunkedArray) -> str:
    """How to store a column in Parquet.

    A dictionary, unless the values are too many. Planes of bytes decode slowly, unless half of them are empty.
    """
    if column.type != pa.float64() or column.null_count == len(column):
        return "dictionary"
    sample = column[:SAMPLED]
    values, distinct = sample.to_numpy(zero_copy_only=False), len(pc.unique(sample))
    with np.errstate(over="ignore"):
        single = np.array_equal(values, values.astype(np.float32), equal_nan=True)
    if 8 * distinct / len(values) + np.log2(distinct) / 8 <= (2.5 if single else 6.5):
        return "dictionary"
    return "planes" if single else "plain"


def _flags(log: pa.Table) -> tuple[int, int, int]:
    if FAILED not in log.column_names:
        return 0, 0, 0
    down, last = log[FAILED].to_numpy() == 1, np.diff(unit_codes(log)[1], append=-1) != 0
    return int(down.sum()), int((down & (last | ~np.append(down[1:], False))).sum()), int((down & last).sum())


def _merge_repeats(log: pa.Table) -> pa.Table:
    """The log with one row for each unit and time. It is in order, and so is the result."""
    keys = [name for name in ("unit", RESETS, "time") if name in log.column_names]
    values = {name: "max" if name == FAILED else "min" for name in log.column_names if name not in keys}
    for name in values:
        if pa.types.is_floating(log[name].type):
            log = log.set_column(
                log.column_names.index(name), name, pc.if_else(pc.is_nan(log[name]), None, log[name])
            )
    log = log.append_column(ORDER, pa.array(np.arange(len(log))))
    merged = log.group_by(keys, use_threads=False).aggregate([*values.items(), (ORDER, "min")])
    return merged.sort_by(f"{ORDER}_min").rename_columns(
        {f"{name}_{how}": name for name, how in values.items()}
    )
