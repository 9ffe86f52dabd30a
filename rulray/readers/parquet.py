"""Chosen columns and row groups of a Parquet file to a Sheet."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.readers.layout import Layout
from rulray.readers.sheet import Sheet, check_names, plain

SUFFIXES = (".parquet", ".parq", ".pq")
NOT_PARQUET = (".csv", ".tsv", ".txt", ".xlsx")
VALUES_AT_ONCE = 1 << 21


def is_parquet(location: Location) -> bool:
    """Whether it is a Parquet file: by the suffix where that tells, else by the first bytes."""
    if location.suffix in (*SUFFIXES, *NOT_PARQUET):
        return location.suffix in SUFFIXES
    with location.open() as file:
        return bool(file.read(5) == b"PAR1\x15")  # the mark, and the start of a page's header


class ParquetSheets:
    """An open file, whose column names are known before any data is read."""

    def __init__(self, source: str, handle: Any, layout: Layout) -> None:
        file = pq.ParquetFile(handle, page_checksum_verification=True, coerce_int96_timestamp_unit="us")
        self._source, self._handle, self._file = source, handle, file
        # Spark writes instants in UTC as INT96, a type with no place for a zone. A fleet whose clock has no
        # zone goes on reading them as it always did.
        columns = () if layout.time_kind == "local" else file.schema
        self._in_utc = {column.path for column in columns if column.physical_type == "INT96"}
        schema = file.schema_arrow
        stored = [
            field.name
            for field in schema
            if not (field.name.startswith("__index_level_") and pa.types.is_integer(field.type))
        ]
        check_names(source, [name.strip() for name in stored])
        self._stored = {name.strip(): name for name in stored}
        # pandas stores an evenly spaced index as three numbers in the metadata, and no column.
        self._ranges = {}
        if b'"range"' in (schema.metadata or {}).get(b"pandas", b""):
            indexes = [index for index in schema.pandas_metadata["index_columns"] if isinstance(index, dict)]
            self._ranges = {
                str(index["name"]): index
                for index in indexes
                if index["name"] is not None and index["name"] not in self._stored
            }
        self.names = [*self._stored, *self._ranges]

    def holds_lists(self, name: str) -> bool:
        return bool(pa.types.is_nested(self._file.schema_arrow.field(self._stored[name]).type))

    def chunks(self, row_groups: Sequence[int] | None, name: str) -> Iterator[pa.Array]:
        """A column of arrays, which may not fit into memory whole."""
        stored, metadata = self._stored[name], self._file.metadata
        for index in range(metadata.num_row_groups) if row_groups is None else row_groups:
            group = metadata.row_group(index)
            values = max(group.column(n).num_values for n in range(group.num_columns))
            rows = max(VALUES_AT_ONCE * group.num_rows // max(values, 1), 1)
            yield from (
                batch[0] for batch in self._file.iter_batches(rows, [index], [stored], use_threads=False)
            )

    def distinct(self, name: str, row_groups: Sequence[int] | None = None) -> Sheet:
        """The values of one column, perhaps without their repeats."""
        stored = self._stored.get(name)
        groups = range(self._file.num_row_groups) if row_groups is None else row_groups
        if stored is None or self._file.schema_arrow.field(stored).type not in (
            pa.string(),
            pa.large_string(),
        ):
            return self.read([name], row_groups)
        coded = pq.ParquetFile(self._handle, metadata=self._file.metadata, read_dictionary=[stored])
        values = plain(pc.unique(coded.read_row_groups(list(groups), [stored], use_threads=False)[0]))
        return Sheet(self._source, {name: values}, np.arange(len(values)) + 1)

    def read(self, names: Sequence[str], row_groups: Sequence[int] | None = None) -> Sheet:
        metadata = self._file.metadata
        stored = {name: self._stored[name] for name in names if name in self._stored}
        if row_groups is None:
            table = self._file.read(list(stored.values()), use_threads=False)
            rows = np.arange(metadata.num_rows)
        else:
            table = self._file.read_row_groups(list(row_groups), list(stored.values()), use_threads=False)
            ends = np.cumsum([0, *(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))])
            rows = np.concatenate([np.arange(0), *(np.arange(ends[i], ends[i + 1]) for i in row_groups)])
        columns = {name: plain(table[spelling]) for name, spelling in stored.items()}
        for name in (name for name, spelling in stored.items() if spelling in self._in_utc):
            columns[name] = columns[name].cast(pa.timestamp("us", "UTC"))
        for name, index in self._ranges.items():
            if name in names:
                columns[name] = pa.array(index["start"] + index["step"] * rows)
        return Sheet(self._source, columns, rows + 1)


@contextlib.contextmanager
def open_parquet(location: Location, layout: Layout) -> Iterator[ParquetSheets]:
    with location.open() as file:
        try:
            yield ParquetSheets(str(location), file, layout)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, OSError) and error.errno:  # the disk or the network, which `open` reports
                raise
            raise RulrayError(
                f"{location} is damaged, cut short or not Parquet ({str(error).strip()}). "
                "Write it again, or remove it."
            ) from error
