"""Any supported file to a Sheet."""

from __future__ import annotations

from collections.abc import Collection

from rulray.core.storage import Location
from rulray.readers import excel
from rulray.readers.layout import Layout
from rulray.readers.parquet import is_parquet, open_parquet
from rulray.readers.roles import header_words
from rulray.readers.sheet import Sheet
from rulray.readers.streams import text_blocks
from rulray.readers.text import EarlyNumbers, parse_text


def read_sheet(
    location: Location, layout: Layout, telltales: Collection[str], early: EarlyNumbers | None = None
) -> Sheet:
    """Every column. `telltales` are column names that tell the wanted table from titles and other sheets."""
    if is_parquet(location):
        with open_parquet(location, layout) as file:
            return file.read(file.names)
    words = header_words(layout) | set(telltales)
    if location.suffix in excel.SUFFIXES:
        return excel.read_excel(location, layout, words, telltales)
    return parse_text(str(location), text_blocks(location, layout.encoding), layout, words, early=early)
