"""Named columns as a file gave them, before any has a role or a type."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError

MAX_COLUMNS = 2000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


class TwoWaysError(RulrayError):
    """Dates or numbers can be read two ways. Another file of the same source may settle which."""


@dataclass
class Sheet:
    """Named columns, with the rows' numbers in their file.

    Text columns are trimmed pa.string(), with null for an empty cell.
    """

    source: str  # the file, for messages
    columns: dict[str, pa.Array]
    rows: np.ndarray  # each row's number in the file, from 1
    semicolons: bool = False  # a sign that `1.234` may be a thousand and more
    titles: list[str] = field(default_factory=list)  # the lines above the header
    notes: list[str] = field(default_factory=list)
    shown: dict[str, str] = field(default_factory=dict)  # for `Layout.having_seen`; shared like the notes
    measures: pa.Array | None = None  # one tag of a long file: the unit of measure of each row

    def keep(self, mask: np.ndarray) -> Sheet:
        """The rows where `mask` is true. Notes stay shared with this sheet."""
        if mask.all():
            return self
        chosen = pa.array(mask)
        columns = {name: column.filter(chosen) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[mask])

    def with_constants(self, values: dict[str, str]) -> Sheet:
        added = {name: pa.repeat(value, len(self.rows)) for name, value in values.items()}
        return replace(self, columns=self.columns | added)

    def fault(
        self, name: str, index: int, problem: str, kind: type[RulrayError] = RulrayError
    ) -> RulrayError:
        """An error about one cell: `FILE, row 7: 'x' in column NAME` and then `problem`."""
        value = str(cell)[:60] if (cell := self.columns[name][index]).is_valid else ""
        return kind(f"{self.source}, row {self.rows[index]}: {value!r} in column {name} {problem}")


@lru_cache(maxsize=8192)
def key(name: str) -> str:
    """A name without case, spaces, hyphens or underscores: `Sensor 1` and `sensor_1` are one name.

    A `#` before a header is a comment mark.
    """
    return re.sub(r"^#(?=.)|[\s_\-]+", "", unicodedata.normalize("NFKC", name).casefold())


def find(names: Iterable[str], wanted: str | None) -> str | None:
    """The column that `wanted` names; the closest spelling wins."""
    if wanted is None:
        return None
    close = [name for name in names if key(name) == key(wanted)]
    return min(close, key=lambda name: (name != wanted, name.casefold() != wanted.casefold()), default=None)


def check_width(source: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise RulrayError(
            f"{source} has {count:,} columns or tags, and the limit is {MAX_COLUMNS:,}. "
            "Export only the sensors that matter."
        )


def check_names(source: str, names: list[str]) -> None:
    check_width(source, len(names))
    seen = set()
    for name in names:
        if name.casefold() in seen:
            raise RulrayError(f"{source} has two columns named {name}. Rename or remove one of them.")
        seen.add(name.casefold())


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type))


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array with no dictionary, and text in the form that a Sheet holds."""
    if pa.types.is_dictionary(column.type):
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_float16(column.type):  # Arrow has few kernels for it
        column = column.cast(pa.float32())
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if column.type not in _TEXT_TYPES:
        return column
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(empty, None, text) if empty.true_count else text


def flags(condition: pa.Array) -> np.ndarray:
    """An Arrow condition as a NumPy mask, with null as false."""
    return np.asarray(condition.fill_null(False).to_numpy(zero_copy_only=False))


def first(condition: pa.Array) -> int:
    """The index of the first true."""
    return int(flags(condition).argmax())
