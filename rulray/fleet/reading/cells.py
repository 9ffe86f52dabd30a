"""Any supported file to a Sheet, by its suffix."""

from __future__ import annotations

from collections.abc import Collection

from rulray.fleet.layout import Layout
from rulray.fleet.reading import excel
from rulray.fleet.reading.parquet import is_parquet, open_parquet
from rulray.fleet.reading.roles import header_words
from rulray.fleet.reading.sheet import Sheet
from rulray.fleet.reading.text import parse_text, read_text
from rulray.storage import Location


def read_sheet(location: Location, layout: Layout, marks: Collection[str]) -> Sheet:
    """Every column. `marks` are column names that tell the wanted table from titles and other sheets."""
    if is_parquet(location):
        with open_parquet(location) as file:
            return file.read(file.names)
    words = header_words(layout) | set(marks)
    if location.suffix in excel.SUFFIXES:
        return excel.read_excel(location, layout, words, marks)
    return parse_text(str(location), read_text(location), words)
