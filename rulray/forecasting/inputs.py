"""Which sensor of a source to forecast, and its series read without a cluster."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.fleet.clock import Clock, time_kind
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns, join_rows, to_rows
from rulray.fleet.source import Fleet
from rulray.forecasting.grid import Grid, parse_step
from rulray.forecasting.units import Extraction
from rulray.readers.logs import DAY, FAILED, Log, read_log
from rulray.readers.sheet import find


@dataclass(frozen=True)
class ForecastInput:
    source: Fleet
    columns: Columns
    extraction: Extraction
    first: Log | None  # the first file of a source that was not imported

    @property
    def notes(self) -> list[str]:
        """What the reader assumed about the first file. No unit column is news only if one may be there."""
        if not self.first:
            return []
        table, notes = self.first.table, [note for note in self.first.notes if "no unit column" not in note]
        texts = [field.name for field in list(table.schema)[2:] if not pa.types.is_floating(field.type)]
        ignored = [name for name in texts if name != DAY and len(table[name].unique()) > 1]
        if ignored and notes != self.first.notes:
            notes = [note for note in notes if not note.endswith("--unit")]  # the next one says more
            notes.append(
                f"read as one series, ignoring {some(ignored)}. If that names the series, give --unit."
            )
        return notes

    def lives(self) -> Lives:
        """Every unit, read in this process."""
        clock = self.extraction.clock
        cutter = self.source.cutter(self.columns, clock)
        if self.first and len(self.source.files) == 1 and not self.source.days:
            table = self.first.table
            table = table.select(
                [n for n in table.column_names if n in ("unit", "time", DAY, FAILED, *self.columns.names)]
            )
            return cutter.cut(to_rows(table, clock.kind, self.source.name))
        reader = self.source.reader(self.columns, clock)
        return cutter.cut(join_rows(reader.read(batch) for batch in self.source.batches))


def open_input(
    source: Fleet, sensor: str | None, resample: str | None, only: str | None, settings: tuple[str, ...] = ()
) -> ForecastInput:
    first, running, categories = None, None, tuple[str, ...]()
    if source.manifest:
        clock, stored = source.manifest.clock, source.manifest.columns
        names = [name for name in stored.numbers if name != stored.running]
        running = stored.running
        categories = stored.categories
    else:
        first = _first_log(source)
        source = replace(source, layout=source.layout.having_seen(first.shown))
        clock = Clock(time_kind(first.table["time"].type))
        fields = list(first.table.schema)[2:]
        names = [
            field.name
            for field in fields
            if pa.types.is_floating(field.type) and field.name not in (DAY, FAILED)
        ]
    chosen = names[0] if sensor is None and len(names) == 1 else find(names, sensor)
    if not names:
        raise RulrayError(f"{source.name} has no column of numbers to forecast. Check the file.")
    if chosen is None:
        problem = f"has no sensor {sensor}" if sensor else "has several sensors"
        raise RulrayError(f"{source.name} {problem}. Choose one of {some(names, 8)} with --sensor.")
    given = tuple(find([*names, *categories], name) or "" for name in settings)
    if "" in given or chosen in given:
        raise RulrayError(
            f"--settings takes other columns than {chosen}. {source.name} has {some([*names, *categories], 8)}."
        )
    grid = (
        parse_step(resample, clock.kind)
        if resample
        else Grid(clock.kind, clock.step)
        if clock.resample
        else None
    )
    extraction = Extraction(chosen, clock, grid, source.layout.timezone, only)
    used = tuple(name for name in categories if name == running or name in given)
    return ForecastInput(source, Columns((chosen,), given, running, used), extraction, first)


def _first_log(source: Fleet) -> Log:
    for batch in source.batches:
        for piece in batch:
            log = read_log(piece.location, source.layout, row_groups=piece.row_groups)
            if len(log.table):
                return log
    raise RulrayError(f"{source.name} has no readings. Check the export.")
