"""A long log (unit, time, tag, value) arranged as a wide one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError
from rulray.readers.keys import KeyedSheet
from rulray.readers.numbers import as_names
from rulray.readers.roles import UNITS, word
from rulray.readers.sheet import Sheet, check_width, first, flags, is_text

MAX_CELLS = 250_000_000
MEASURES = {"unit", "units", "uom", "unitofmeasure", "unitofmeasurement", "engunits", "engineeringunits"}


class Pivot:
    """A wide row for each unit and time, and one more for each repeat of a tag there."""

    def __init__(self, keyed: KeyedSheet, tag: str, value: str) -> None:
        sheet = self._sheet = keyed.sheet
        self._value = value
        others = [name for name in sheet.columns if name not in keyed.roles.columns]
        self.measure = next((n for n in others if word(n) in MEASURES and is_text(sheet.columns[n])), None)
        tags = as_names(sheet, tag)
        nameless = pc.and_(tags.is_null(), sheet.columns[value].is_valid())
        if nameless.true_count:
            row = sheet.rows[first(nameless)]
            raise RulrayError(f"{sheet.source}, row {row}: {tag} is missing. Fill it in or remove the row.")
        coded = tags.dictionary_encode()
        names = coded.dictionary.to_pylist()
        spellings = {name.casefold(): name for name in reversed(names)}
        check_width(sheet.source, len(spellings))
        self.tags = list(dict.fromkeys(spellings[name.casefold()] for name in names))
        index = {name.casefold(): code for code, name in enumerate(self.tags)}
        recode = np.array([*(index[name.casefold()] for name in names), -1])
        codes = recode[coded.indices.fill_null(len(names)).to_numpy()]
        units = keyed.unit.dictionary_encode().indices.to_numpy()
        _refuse_measures(keyed, units, codes)

        times = keyed.time.dictionary_encode().indices.to_numpy()
        moments = np.unique(units.astype(np.int64) * len(times) + times, return_inverse=True)[1]
        cells = moments * (len(self.tags) + 1) + codes + 1
        order = np.argsort(cells, kind="stable")
        repeats = np.empty(len(order), np.int64)
        repeats[order] = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
        # `starts` is the first long row of each wide row, and `_wide` the wide row of each long one.
        _, self.starts, self._wide = np.unique(
            moments * len(order) + repeats, return_index=True, return_inverse=True
        )
        if len(self.starts) * len(self.tags) > MAX_CELLS:
            raise RulrayError(
                f"{sheet.source}: {len(self.tags):,} tags at {len(self.starts):,} different times make more "
                f"than {MAX_CELLS:,} cells. Split the file, or export it at common times."
            )
        self._by_tag = np.argsort(codes, kind="stable")
        self._bounds = np.searchsorted(codes[self._by_tag], np.arange(len(self.tags) + 1))

    def parts(self) -> Iterator[tuple[str, Sheet]]:
        """Each tag, and a sheet whose one column holds that tag's values in the wide rows."""
        sheet = self._sheet
        for code, tag in enumerate(self.tags):
            rows = self._by_tag[self._bounds[code] : self._bounds[code + 1]]
            taken = np.full(len(self.starts), -1)
            taken[self._wide[rows]] = rows
            indices = pa.array(taken, mask=taken < 0)
            values = sheet.columns[self._value].take(indices)
            measures = sheet.columns[self.measure].take(indices) if self.measure else None
            yield tag, replace(sheet, columns={tag: values}, rows=sheet.rows[taken], measures=measures)

    def shared(self, name: str) -> Sheet | None:
        """Another column in the wide rows, if all tags of each row agree on it."""
        column = self._sheet.columns[name]
        if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            return None
        wide = column.take(self.starts)
        spread = wide.take(self._wide)
        if not (flags(pc.equal(spread, column)) | flags(column.is_null(nan_is_null=True))).all():
            return None
        return replace(self._sheet, columns={name: wide}, rows=self._sheet.rows[self.starts])


def _refuse_measures(keyed: KeyedSheet, units: np.ndarray, tags: np.ndarray) -> None:
    """Refuse a unit column that holds units of measure.

    In a historian's export, `unit` is often the unit of measure: one for each tag.
    """
    sheet, name = keyed.sheet, keyed.roles.unit
    others = [other for other in sheet.columns if other != name and word(other) in UNITS]
    if name is None or word(name) != "unit" or not others or not units.any():
        return
    if len(np.unique(tags * len(units) + units)) == len(np.unique(tags)):
        raise RulrayError(
            f"{sheet.source}: column {name} has one value for each tag, like a unit of measure. "
            f"Name the machine's column with --unit, such as --unit {others[0]}."
        )
