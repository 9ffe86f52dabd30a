"""A workbook's sheet to a Sheet."""

from __future__ import annotations

import datetime as dt
import io
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from rulray.core.errors import RulrayError, some
from rulray.core.storage import Location
from rulray.readers.header import HEAD_ROWS, find_header, known_names, name_columns, no_header
from rulray.readers.layout import Layout
from rulray.readers.sheet import Sheet, check_width, find, plain
from rulray.readers.streams import check_size

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_EXCEL_BYTES = 100_000_000


def read_excel(
    location: Location, layout: Layout, words: Collection[str], telltales: Collection[str]
) -> Sheet:
    """The sheet that `layout` names, or the only one with one of `telltales` in its header."""
    source = str(location)
    try:
        with location.open(in_order=True) as file:
            check_size(location, file.seek(0, io.SEEK_END), MAX_EXCEL_BYTES)
        book = CalamineWorkbook.from_filelike(io.BytesIO(location.read_bytes()))
        named = find(book.sheet_names, layout.sheet)
        if layout.sheet and not named:
            raise RulrayError(
                f"{source} has no sheet {layout.sheet}. It has {some(book.sheet_names)}. Check --sheet."
            )
        names = [named] if named else book.sheet_names
        tabs = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise RulrayError(f"{source} is damaged or not a workbook ({error}). Save it again.") from error
    heads = {
        name: [
            [_spell(cell) for cell in row] for row in tab.to_python(skip_empty_area=False, nrows=HEAD_ROWS)
        ]
        for name, tab in tabs.items()
    }
    headers = {name: at for name, head in heads.items() if (at := find_header(head, words)) is not None}
    if not headers:
        raise no_header(source)
    marked = [name for name, at in headers.items() if known_names(heads[name][at], telltales)] or list(
        headers
    )
    if len(marked) > 1:
        raise RulrayError(f"{source}: the sheets {some(marked)} all hold tables. Choose one with --sheet.")
    name, at = marked[0], headers[marked[0]]
    header = heads[name][at]
    check_width(source, len(header))
    numbered = enumerate(tabs[name].to_python(skip_empty_area=False)[at + 1 :], at + 2)
    body = {number: row for number, row in numbered if any(cell != "" for cell in row)}
    columns = [column_of([row[i] for row in body.values()], layout) for i in range(len(header))]
    notes = [f"read the sheet {name}"] if len(tabs) > 1 else []
    titles = [",".join(row) for row in heads[name][:at]]
    return Sheet(
        source, name_columns(source, header, columns), np.array(list(body), int), False, titles, notes
    )


def column_of(cells: Sequence[Any], layout: Layout) -> pa.Array:
    """Python values as numbers if that is all they are, else as text. An empty cell is "" or None."""
    if all(cell is None or cell == "" or type(cell) is float for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return plain(pa.array([_spell(cell, layout.decimal or ".") for cell in cells], pa.string()))


def _spell(cell: Any, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else str(cell).replace(".", decimal)
    if isinstance(cell, dt.date | dt.time):
        return cell.isoformat()
    return "" if cell is None else str(cell)
