"""Many small text files with one header, read as one: a file costs as much to set up as 3,000 rows to read."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.readers.header import SUMMARY
from rulray.readers.keys import assign_roles
from rulray.readers.layout import Layout
from rulray.readers.logs import Log, sheet_log
from rulray.readers.paths import DATE_IN_NAME, named_unit, partitions, stem
from rulray.readers.roles import header_words
from rulray.readers.sheet import find
from rulray.readers.streams import encoding_of
from rulray.readers.text import parse_text

SMALL_BYTES = 256 << 10
FEWEST_FILES = 8
_FILE = "_file_index"


def is_small_text(location: Location, size: int) -> bool:
    return size <= SMALL_BYTES and location.suffix in (".csv", ".tsv", ".txt")


def read_together(
    files: Mapping[int, Location], layout: Layout, numbers: Sequence[str] | None, categories: Sequence[str]
) -> Iterator[tuple[Log, np.ndarray, list[int]]]:
    """A log, each row's key in `files`, and the keys of all its files.

    Only plain files are read this way. The caller reads the rest one by one, which also names any fault.
    """
    if len(files) < FEWEST_FILES or layout.format or layout.reduce or layout.settled.get("joined"):
        return
    groups: dict[tuple[bytes, str], dict[int, bytes]] = {}
    for index, location in files.items():
        header, _, body = location.read_bytes().replace(b"\r\n", b"\n").partition(b"\n")
        body = body.rstrip(b"\n")
        closing = body[body.rfind(b"\n") + 1 :][:20].decode("ascii", "replace").lstrip('"')
        if (
            body
            and body.isascii()
            and b"\0" not in header + body
            and b"\r" not in body
            and not SUMMARY.match(closing)
        ):
            groups.setdefault((header, str(partitions(location.url))), {})[index] = body
    for (header, _), bodies in groups.items():
        with contextlib.suppress(RulrayError, UnicodeError):
            text = header.decode(layout.encoding or encoding_of(header)).lstrip("\ufeff")
            if len(bodies) > 1 and (read := _read(files, text, bodies, layout, numbers, categories)):
                yield *read, list(bodies)


def _read(
    files: Mapping[int, Location],
    header: str,
    bodies: dict[int, bytes],
    layout: Layout,
    numbers: Sequence[str] | None,
    categories: Sequence[str],
) -> tuple[Log, np.ndarray] | None:
    sources = [files[index].url for index in bodies]
    text = header + "\n" + b"\n".join(bodies.values()).decode()
    sheet = parse_text(sources[0], iter([text]), layout, header_words(layout))
    ends = 1 + np.cumsum([body.count(b"\n") + 1 for body in bodies.values()])
    if sheet.titles or not len(sheet.rows) or sheet.rows[-1] != ends[-1]:  # or a cell spans lines
        return None
    which = np.searchsorted(ends, sheet.rows)
    roles, added = assign_roles(sheet, layout)[1], {_FILE: pa.array(which)}
    if not roles.time:
        return None
    if not roles.unit:
        names = [named_unit(replace(sheet, source=source), layout) for source in sources]
        dated = any(DATE_IN_NAME.search(stem(source)) for source, name in zip(sources, names) if not name)
        if dated or find(sheet.columns, "unit"):
            return None
        added["unit"] = pa.array([name or stem(source) for source, name in zip(sources, names)]).take(which)
        layout = replace(layout, unit="unit", unit_pattern=None)
        sheet.notes.append("no unit column: the path names the unit")
    sheet = replace(sheet, columns=sheet.columns | added)
    log = sheet_log(sheet, layout, None if numbers is None else (*numbers, _FILE), categories)
    if _FILE not in log.table.column_names or log.table[_FILE].null_count:
        return None
    if any(re.search(r"\brow \d", note) for note in log.notes):  # that row's number is not its file's
        return None
    keys = np.array(list(bodies))[log.table[_FILE].to_numpy().astype(int)]
    return replace(log, table=log.table.drop_columns(_FILE)), keys
