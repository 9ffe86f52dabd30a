"""Waveforms and curves to files of their figures, so that an import works each out only once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.engine.data import map_items
from rulray.fleet.inventory import Inventory
from rulray.fleet.pieces import Piece, read_pieces
from rulray.fleet.rows import ORDER
from rulray.fleet.source import Fleet
from rulray.pipelines.opening import scratch_folder
from rulray.readers.bearings import geometry_of, remembered
from rulray.readers.layout import Layout
from rulray.readers.logs import DAY, FAILED

PROBED = 40  # files from all over the fleet, which settle the length of a snapshot and its usual level


@contextlib.contextmanager
def reduced(source: Fleet, beside: Location) -> Iterator[tuple[Fleet, list[str]]]:
    """A fleet that holds no arrays, and the reader's notes on those."""
    if not source.layout.arrays:
        yield source, []
        return
    layout = source.layout.having_seen(
        remembered(geometry_of(source.units)) if source.layout.waveform else {}
    )
    layout, pieces = (
        replace(layout, facts=source.units),
        [piece for batch in source.batches for piece in batch],
    )
    if len(source.batches) > 1 and layout.waveform:
        count = min(PROBED, int(len(pieces) / len(source.batches)))
        layout = layout.having_seen(Inventory.take(layout, pieces[:: len(pieces) // count]).settled)
    with scratch_folder(beside.parent.url) as folder:
        inventory = Inventory()
        for part in map_items(partial(_reduce, layout, folder), list(enumerate(source.batches))):
            inventory.add(part)
        if not any(
            inventory.numbers[name.casefold()]
            for name in inventory.spelling.values()
            if name.startswith(tuple(layout.arrays))
        ):
            notes = "; ".join(inventory.remarks()[:3])
            raise RulrayError(
                f"{source.name} holds no usable {some(layout.arrays)} ({notes}). Check the files and the flags."
            )
        layout = replace(layout, facts=None).having_seen(inventory.settled)
        yield replace(source, files=folder.files(), layout=layout, days={}, places={}), inventory.remarks()


def _reduce(layout: Layout, folder: Location, batch: tuple[int, list[Piece]]) -> Inventory:
    inventory = Inventory()
    for index, (held, log) in enumerate(read_pieces(batch[1], layout)):
        inventory.count(held, log)
        table, content = (
            log.table.select([n for n in log.table.column_names if n not in (ORDER, FAILED)]),
            pa.BufferOutputStream(),
        )
        if len(table):
            pq.write_table(
                table.rename_columns(["date" if n == DAY else n for n in table.column_names]), content
            )
            (folder / f"{batch[0]:07d}-{index:05d}.parquet").write_bytes(content.getvalue(), durable=False)
    return inventory
