"""Any supported file to a Sheet."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.json

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.readers import excel
from rulray.readers.layout import Layout
from rulray.readers.parquet import is_parquet, open_parquet
from rulray.readers.roles import header_words
from rulray.readers.sheet import Sheet, check_names, plain
from rulray.readers.streams import text_blocks
from rulray.readers.text import EarlyNumbers, parse_text

JSON, DATABASES = (".jsonl", ".ndjson", ".json"), (".db", ".sqlite", ".sqlite3")


def read_sheet(
    location: Location, layout: Layout, telltales: Collection[str], early: EarlyNumbers | None = None
) -> Sheet:
    """Every column. `telltales` are column names that tell the wanted table from titles and other sheets."""
    if is_parquet(location):
        with open_parquet(location, layout) as file:
            return file.read(file.names)
    if location.suffix in JSON:
        return _read_json_lines(location, layout)
    if location.suffix in DATABASES:
        raise RulrayError(f"{location} is a database. Export its table as CSV or Parquet, and give that.")
    words = header_words(layout) | set(telltales)
    if location.suffix in excel.SUFFIXES:
        return excel.read_excel(location, layout, words, telltales)
    return parse_text(str(location), text_blocks(location, layout.encoding), layout, words, early=early)


def _read_json_lines(location: Location, layout: Layout) -> Sheet:
    content = "".join(text_blocks(location, layout.encoding or "utf-8")).encode()
    remedy = "Give JSON lines, with a flat object for each reading on a line of its own, or export it as CSV."
    try:
        table = pyarrow.json.read_json(pa.BufferReader(content))
        # Arrow would drop a timestamp's zone, so those are read again as text.
        if stamps := [
            (field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)
        ]:
            options = pyarrow.json.ParseOptions(explicit_schema=pa.schema(stamps))
            table = pyarrow.json.read_json(pa.BufferReader(content), parse_options=options).select(
                table.column_names
            )
    except pa.ArrowInvalid as error:
        raise RulrayError(f"{location} is JSON that is not a table ({error}). {remedy}") from error
    if len(table) == 1 and any(pa.types.is_nested(field.type) for field in table.schema):
        raise RulrayError(f"{location} is one nested JSON document, and not a table. {remedy}")
    check_names(str(location), table.column_names)
    columns = {name: plain(column) for name, column in zip(table.column_names, table.columns)}
    return Sheet(str(location), columns, np.arange(1, len(table) + 1))
