"""Delimited text to a Sheet."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rulray.core.errors import RulrayError
from rulray.readers.header import HEAD_ROWS, find_header, known_names, name_columns, no_header
from rulray.readers.layout import Layout
from rulray.readers.numbers import Numbers
from rulray.readers.sheet import Sheet, check_width, flags, plain
from rulray.readers.streams import empty

SPACES = " "
SEPARATORS = (";", "\t", ",", "|", SPACES)
# Lines that a program writes about the table: rules, and `(50 rows affected)`.
NOT_A_ROW = re.compile(r"\n(?:[ |+:,;\t]*[-=`]{3}[-=|+: ,;\t]*|\(?\d+ (?:rows?|records?)\b[a-z .)]*)(?=\n|$)")
EarlyNumbers = Callable[[Sheet], list[str]]  # from a large file's first rows, its columns of numbers


def parse_text(
    source: str,
    blocks: Iterator[str],
    layout: Layout,
    words: Collection[str],
    names: list[str] | None = None,
    early: EarlyNumbers | None = None,
) -> Sheet:
    """The sheet in delimited text.

    `words` mark the header. With `names`, the file has those columns and need not have a header. In a file of several
    blocks, the columns that `early` names become numbers as each block is read.
    """
    text = next(blocks, "")
    if not text.strip():
        raise empty(source)
    lines = [match[0] for match in itertools.islice(re.finditer(r".*\n|.+", text), HEAD_ROWS)]
    separator, header, start = _find_table(source, lines, words, names)
    sheet = Sheet(source, {}, np.arange(0), separator == ";", [line.strip() for line in lines[:start][:-1]])
    body: str | None = text[sum(map(len, lines[:start])) :]
    parts: list[list[pa.Array]] = [[] for _ in header]
    rows, numeric = [], list[int]()
    while body is not None:
        columns, numbers = _parse_body(source, _rows_only(body, separator, header), separator, header, start)
        start, body = start + len(numbers) - body.endswith("\n"), next(blocks, None)
        filled = np.logical_or.reduce([flags(column.is_valid()) for column in columns])
        if not filled.all():  # the last row is nearly always the only empty one
            kept = int(filled.sum())
            columns = [c[:kept] if filled[:kept].all() else c.filter(filled) for c in columns]
        rows.append(numbers[filled])
        if early and (numeric or (body is not None and len(rows) == 1)):
            block = replace(sheet, columns=name_columns(source, header, columns), rows=rows[-1])
            numeric = numeric or [index for name in early(block) for index in _places(header, name)]
            reader = Numbers(block, layout.having_seen(sheet.shown))
            for index in numeric:
                columns[index] = reader.read(header[index].strip())
        for part, column in zip(parts, columns):
            part.append(column)
    whole = []
    while parts:  # one column at a time, so that the blocks are freed as it goes
        part = parts.pop(0)
        try:
            whole.append(part[0] if len(part) == 1 else pa.concat_arrays(part))
        except pa.ArrowInvalid as error:
            raise RulrayError(f"{source} has over 2 GB of text in one column. Split it.") from error
        if len(part) > 1:
            part.clear()
            pa.default_memory_pool().release_unused()
    return replace(sheet, columns=name_columns(source, header, whole), rows=np.concatenate(rows))


def _places(header: list[str], name: str) -> list[int]:
    return [index for index, cell in enumerate(header) if cell.strip() == name]


def _find_table(
    source: str, lines: list[str], words: Collection[str], names: list[str] | None
) -> tuple[str, list[str], int]:
    """The separator, the header, and the count of lines above the data."""
    check_width(source, max(line.count(mark) + 1 for line in lines for mark in ";\t"))
    text, best = "".join(lines), None
    present = [mark for mark in SEPARATORS if mark in text or (mark == SPACES and "\t" in text)]
    for separator in SEPARATORS:
        if separator not in present or (separator == SPACES and best and best[0][0] and names is None):
            continue
        try:
            head = _split(lines, separator)
        except csv.Error as error:
            raise RulrayError(f"{source} is not a table ({error}). Export it again as CSV.") from error
        at = find_header(head, words)
        fit = _fit(head, at, separator, words, names)
        if not best or fit > best[0]:
            best = fit, separator, head, at
    if not best or not (any(value > 0 for value in best[0])):  # a single column
        head = _split(lines, SEPARATORS[0])
        best = (), SEPARATORS[0], head, find_header(head, words)
    _, separator, head, at = best
    if names is not None:
        return separator, names, 0 if at is None or len(head[at]) > len(names) + 1 else _data_start(head)
    if at is None:
        raise no_header(source)
    check_width(source, len(head[at]))
    return separator, head[at], at + 1


def _rows_only(body: str, separator: str, header: list[str]) -> str:
    """The text with empty lines in place of those that are no rows, so that the rest keep their numbers."""
    body = NOT_A_ROW.sub("\n", "\n" + body)
    if not header[0].strip():
        # A table drawn with bars has a bar on every row. An unnamed first column leaves room for `#remarks`.
        body = re.sub(
            r"\n[^|\n].*" if separator == "|" and not header[-1].strip() else r"\n#[a-z ].*", "\n", body
        )
    return body[1:]


def _data_start(head: list[list[str]]) -> int:
    return next((index for index, row in enumerate(head) if row and row[0].strip()[:1].isdigit()), len(head))


def _split(lines: list[str], separator: str) -> list[list[str]]:
    """The cells of each line. Line by line, so that a stray quote in a title cannot swallow the header."""
    if separator == SPACES:
        lines = [line.strip().replace("\t", " ") for line in lines]
    return [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]


def _filled_width(row: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def _fit(
    rows: list[list[str]], at: int | None, separator: str, words: Collection[str], names: list[str] | None
) -> tuple[int, ...]:
    """How well a separator gives a header, and rows of the same width below it."""
    if names is not None:
        return (sum(_filled_width(row) == len(names) for row in rows), max(map(len, rows), default=0))
    if at is None or len(rows[at]) < 2:
        return (False, False, 0, 0)
    header, body = rows[at], [row for row in rows[at + 1 : at + 21] if _filled_width(row)]
    fitting = sum(_filled_width(row) <= len(header) and len(row) >= _filled_width(header) for row in body)
    fits, known = 2 * fitting >= len(body), known_names(header, words)
    if separator == SPACES:  # names and titles hold spaces too
        return (fits and known > 0, False, -1, 0) if fits and known else (False, False, -1, 0)
    return (fits or known > 0, fits, known, len(header))


def _parse_body(
    source: str, body: str, separator: str, header: list[str], above: int
) -> tuple[list[pa.Array], np.ndarray]:
    """Text columns and row numbers. `above` is the count of rows before `body`."""
    if separator == SPACES:
        body = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", body))
    elif f'{separator} "' in body:
        body = body.replace(f'{separator} "', f'{separator}"')
    names = [str(index) for index in range(len(header))]
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader((body + "\n").encode()),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=4 * len(body) + 64),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise RulrayError(f"{source} is not a table ({error}). Export it again as CSV.") from error
    if body.count('"') % 2 and any("\n" in column[-1].as_py() for column in table.columns if len(column)):
        raise RulrayError(
            f"{source}: a quote is never closed, so it is damaged or cut short. Export it again."
        )
    rows = np.arange(1, len(table) + len(ragged) + 1)
    if ragged:
        mended = [_mend(source, above + number, line, separator, header) for number, line in ragged.items()]
        rows = np.concatenate([np.setdiff1d(rows, list(ragged)), list(ragged)])
        table = pa.concat_tables([table, pa.table([list(cells) for cells in zip(*mended)], names)])
        table, rows = table.take(np.argsort(rows)), np.sort(rows)
    return [plain(column) for column in table.columns], rows + above


def _mend(source: str, number: int, line: str, separator: str, header: list[str]) -> list[str]:
    """A row of another width than the header, if nothing but empty cells make the difference."""
    if line.lstrip().startswith("#") and separator not in line.replace(" ", ""):
        return [""] * len(header)
    cells = next(csv.reader([line[: csv.field_size_limit() - 1]], delimiter=separator), [])
    remark = _filled_width(cells) == 0 or (len(cells) == 1 and " " in line.strip() and line[0].isalpha())
    if _filled_width(cells) > len(header) or (len(cells) < _filled_width(header) and not remark):
        raise RulrayError(
            f"{source}, row {number}: {len(cells)} cells where {len(header)} columns are expected. "
            "The file may be cut short, or a cell may hold an unquoted separator. Mend the row."
        )
    return (cells + [""] * len(header))[: len(header)]
