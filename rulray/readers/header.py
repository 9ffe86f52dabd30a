"""The header among a file's first rows, and the rows around the data that are not data."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError
from rulray.readers.roles import word
from rulray.readers.sheet import Sheet, check_names, flags, is_text, key

HEAD_ROWS = 100  # the header lies within these
TOTAL = re.compile(r"(grand ?|sub)?totals?:?", re.I)
SUMMARY = re.compile(rf"{TOTAL.pattern}|sum|average|mean|min|max|count", re.I)
_DATUM = re.compile(r"[-+]?[.,]?\d[\d\s.,:/+\-TZeE]*")


def is_datum(cell: str) -> bool:
    """Whether a cell looks like a number or a date, not a name."""
    return bool(_DATUM.fullmatch(cell.strip()))


def known_names(row: Sequence[str], words: Collection[str]) -> int:
    return len({word(cell) for cell in row if len(cell) < 100} & set(words))


def find_header(rows: Sequence[Sequence[str]], words: Collection[str]) -> int | None:
    """The index of the row most like a header: usual names, no data, wide, early. None if all are data."""
    best, most, below = None, (-1, 0), 0
    for index, row in enumerate(rows):
        cells = [cell for cell in row if cell.strip()]
        names = [cell for cell in cells if not is_datum(cell)]
        likeness = known_names(names, words) - (len(names) < len(cells)), len(cells)
        if names and likeness > most:
            best, most, below = index, likeness, 0
        elif len(names) < len(cells) == most[1] and most[0] > 0 and (most[0] > 1 or len(cells) > 2):
            below += 1
            if below == 8:  # more full rows of data than a title has
                break
    return best


def name_columns(source: str, header: Sequence[str], columns: Sequence[pa.Array]) -> dict[str, pa.Array]:
    """The columns by their names.

    A column with no name is dropped if it is empty or only numbers the rows, as pandas' index does.
    """
    named = []
    for index, (name, column) in enumerate(zip(header, columns)):
        if name.strip():
            named.append((name.strip(), column))
        elif column.null_count < len(column) and not (index == 0 and _counts_rows(column)):
            named.append((f"column_{index + 1}", column))
    check_names(source, [name for name, _ in named])
    return dict(named)


def _counts_rows(column: pa.Array) -> bool:
    return bool(pc.all(pc.utf8_is_digit(column.cast(pa.string()))).as_py())


def no_header(source: str) -> RulrayError:
    return RulrayError(
        f"{source} has no header row. Add one that names the columns, "
        "or give --format cmapss for NASA's layout."
    )


def _drop_repeated_headers(sheet: Sheet, anchor: str) -> Sheet:
    """The sheet without the headers that stand where files were joined.

    Columns that change their order there would be misread.
    """
    column = sheet.columns[anchor]
    if not is_text(column) or not (again := pc.equal(column, anchor)).true_count:
        return sheet
    for name, other in sheet.columns.items():
        for index in np.flatnonzero(flags(again)).tolist() if is_text(other) else ():
            if other[index].is_valid and key(other[index].as_py()) != key(name):
                raise sheet.fault(name, index, "is in a second, different header. Save each table apart.")
    return sheet.keep(~flags(again))


def drop_non_data_rows(sheet: Sheet, anchor: str) -> Sheet:
    """The sheet without repeated headers, units of measure, totals and footers: rows with no digit under `anchor`."""
    sheet = _drop_last_row(_drop_repeated_headers(sheet, anchor))
    column = sheet.columns[anchor]
    if not is_text(column) and not column.null_count:
        return sheet
    dated = flags(pc.match_substring_regex(column, r"\pN") if is_text(column) else column.is_valid())
    if dated.all() or not dated.any():
        return sheet
    start, end = np.flatnonzero(dated)[[0, -1]]
    keep = np.ones(len(dated), bool)
    for index in np.flatnonzero(~dated).tolist():
        cells = [str(c[index].as_py()) for c in sheet.columns.values() if c[index].is_valid]
        if not cells or key(str(column[index].as_py())) == key(anchor):
            keep[index] = False
            continue
        only_text = not any(map(is_datum, cells))
        measures = index < start and only_text and not _names_a_unit(sheet, index)
        if measures or SUMMARY.fullmatch(cells[0]) or (index > end and only_text and len(cells) == 1):
            keep[index] = False
            sheet.notes.append(f"row {sheet.rows[index]} ({cells[0][:30]}) is not data and was skipped")
    return sheet.keep(keep)


def drop_non_unit_rows(sheet: Sheet, unit: str) -> Sheet:
    """`drop_non_data_rows` for a table with no time. A first row of words and no unit has units of measure."""
    sheet = _drop_last_row(_drop_repeated_headers(sheet, unit))
    if len(sheet.rows) and not sheet.columns[unit][0].is_valid:
        cells = [str(column[0]) for column in sheet.columns.values() if column[0].is_valid]
        return sheet if any(map(is_datum, cells)) else sheet.keep(sheet.rows != sheet.rows[0])
    return sheet


def _drop_last_row(sheet: Sheet) -> Sheet:
    """The sheet without a closing row that is no data.

    A closing row of sums may have summed the times too, and a closing remark may hold a date.
    """
    labels, *others = sheet.columns.values()
    if not is_text(labels) or len(labels) < 2:
        return sheet
    label = labels[-1].as_py() or ""
    remark = re.match(r"[^\W\d]{2,}\W* [^\W\d]", label) and not any(other[-1].is_valid for other in others)
    if not (TOTAL.fullmatch(label) or remark) or pc.equal(labels, labels[-1]).true_count > 1:
        return sheet
    sheet.notes.append(f"row {sheet.rows[-1]} ({labels[-1]}) is not data and was skipped")
    return sheet.keep(sheet.rows != sheet.rows[-1])


def _names_a_unit(sheet: Sheet, index: int) -> bool:
    """Whether the row shares a cell with the data, as a record that lost its time would."""
    return any(
        is_text(column) and pc.equal(column, column[index]).true_count > 1
        for column in sheet.columns.values()
    )
