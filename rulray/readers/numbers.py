"""A column as numbers, or as names."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError
from rulray.readers.layout import Layout, listed
from rulray.readers.measures import MULTIPLES, SCALES, on_one_scale
from rulray.readers.sheet import Sheet, TwoWaysError, first, is_text

NO_CATEGORY = pa.array(["?", "n/a", "#n/a", "nan", "null", "<na>"])
MISSING = r"^([-–—?.*]+|n\.?/?a\.?|<na>|nan|nat|null|none|nil|missing|[-+]?inf(inity)?|#.*[!?a])$"
# What historians write in place of a reading. However often it occurs, the column is still a sensor.
STATUS = (
    r"^(bad.*|.*timeout|.*fail(ed|ure)?|err(or)?|no ?(data|result|sample)|pt created|not connect.*"
    r"|(over|under) ?range|shutdown|scan off|intf shut|configure|out of serv.*|offline|invalid.*)$"
)
SENSOR_VALUES = 5  # a column with this many different numbers is no category, whatever words it has too
MEASURE = r"^(?P<number>[-+]?[\d.,]*\d)(?: ?(?P<measure>[%°][^\s\d]*|\pL[^\s\d]*[23]?))$"
PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
TWO_WAYS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
SPELLING = {
    ".": r"^[-+]?(\d*\.\d+(e[-+]?\d+)?|[1-9]\d{0,2}(,\d{3})+(\.\d*)?)$",
    ",": r"^[-+]?(\d*,\d+(e[-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)$",
}
_PROVES_POINT = re.compile(r"[-+]?(0?\.\d+|\d+\.(\d\d?|\d{4,}))").fullmatch
GIVE_MARK = "Give the decimal mark with --decimal . or --decimal ,"
RESPELLINGS = (
    ("^[−–]", "-"),
    (r"(\d)[ '’](\d{3})", r"\1\2"),
    (r"(\d)[ '’](\d{3})", r"\1\2"),  # matches cannot overlap, so millions need a second pass
    (r"^\(([\d.,]+)\)$", r"-\1"),
    (r"^([\d.,]+)-$", r"-\1"),
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)


def is_number(column: pa.Array) -> bool:
    kind = column.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


class Numbers:
    """Reads the columns of one sheet, which share a decimal mark."""

    def __init__(self, sheet: Sheet, layout: Layout, remedy: str = GIVE_MARK) -> None:
        self.sheet, self._layout, self._remedy = sheet, layout, remedy

    def read(self, name: str, part: Sheet | None = None, *, force: bool = True) -> pa.Array | None:
        """Column `name` of the sheet, or of a `part` of it, as float64 with null or NaN where it is missing.

        Without `force`, None for a column that is mostly not numbers.
        """
        sheet = part or self.sheet
        values = self._read(sheet, name, force)
        if values is None or sheet.measures is None:
            return values
        return on_one_scale(sheet, name, values, sheet.measures, self._layout)

    def _read(self, sheet: Sheet, name: str, force: bool) -> pa.Array | None:
        column = sheet.columns[name]
        if is_number(column) or column.type in (pa.bool_(), pa.null()):
            return _finite(column if column.type == pa.float64() else column.cast(pa.float64(), safe=False))
        if not is_text(column):
            if force:
                raise RulrayError(f"{sheet.source}: column {name} holds {column.type}, not numbers.")
            return None
        with contextlib.suppress(pa.ArrowInvalid):
            values = column.cast(pa.float64())
            # Most columns prove their point in the first rows, which saves a search of them all.
            proven = not self._layout.decimal and any(map(_PROVES_POINT, column[:8].drop_null().to_pylist()))
            if proven:
                sheet.shown.setdefault("decimal", ".")
            elif (self.sheet.semicolons or self._may_be_comma) and self._settle(sheet, name, column) == ",":
                return self._read_spelled(sheet, name, force)
            return _finite(values)
        return self._read_spelled(sheet, name, force)

    def _read_spelled(self, sheet: Sheet, name: str, force: bool) -> pa.Array | None:
        coded = sheet.columns[name].dictionary_encode()
        text = coded.dictionary
        comma, point, numeric = _spellings(text)
        measures = pa.nulls(len(text), pa.string())
        if numeric.true_count < len(text):
            text = pc.utf8_normalize(text, "NFKC")
            for pattern, replacement in RESPELLINGS:
                text = pc.replace_substring_regex(text, pattern, replacement)
            measures = pc.struct_field(pc.extract_regex(text, MEASURE), "measure")
            if _are_measures(text, measures):
                text = pc.replace_substring_regex(text, MEASURE, r"\1")
            else:
                measures = pa.nulls(len(text), pa.string())
            text = pc.utf8_lower(text)
            comma, point, numeric = _spellings(text)
            markers = pa.array(listed((self._layout.missing or "").lower()), pa.string())
            stray = pc.invert(pc.or_(pc.or_(numeric, _like(text, MISSING)), pc.is_in(text, markers)))
            words = pc.and_not(stray, _like(text, STATUS))
            varied = numeric.true_count >= max(SENSOR_VALUES, words.true_count + 1)
            cells = [kind.take(coded.indices).true_count for kind in (words, numeric)]
            if not force and not varied and cells[0] > cells[1]:
                return None
            if count := (stray := stray.take(coded.indices)).true_count:
                example = sheet.columns[name][first(stray)].as_py()[:30]
                sheet.notes.append(f"{name}: text such as {example!r} read as missing ({count:,} cells)")
        if len(marks := _marks(text)) == 1:
            sheet.shown["decimal"] = marks.pop()
        if self._settle(sheet, name, text, coded.indices) == ".":
            comma = pc.and_not(comma, point)
        as_comma = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        text = pc.if_else(comma, as_comma, pc.replace_substring(text, ",", ""))
        values = _finite(pc.if_else(numeric, text, None).cast(pa.float64())).take(coded.indices)
        return on_one_scale(sheet, name, values, measures.take(coded.indices), self._layout)

    def _settle(self, sheet: Sheet, name: str, text: pa.Array, rows: pa.Array | None = None) -> str:
        """The decimal mark for cells such as `1,234`; an error if nothing tells. `rows` index into `text`."""
        doubtful = _like(text, TWO_WAYS)
        mark = self._mark(text) if doubtful.true_count else "."
        if mark is None and not self.sheet.semicolons:
            doubtful = pc.and_(doubtful, _like(text, ","))
        if mark is None and doubtful.true_count:
            row = first(doubtful if rows is None else doubtful.take(rows))
            raise sheet.fault(name, row, f"can be read two ways. {self._remedy}", TwoWaysError)
        return mark or "."

    def _mark(self, text: pa.Array) -> str | None:
        if self._layout.decimal:
            return self._layout.decimal
        if marks := _marks(text) or self._sheet_marks:
            return next(iter(marks)) if len(marks) == 1 else None
        # Between commas, `1.234` is no thousand, whatever the earlier files wrote.
        settled = self._layout.settled.get("decimal")
        return settled if settled and (self.sheet.semicolons or _like(text, ",").true_count) else None

    @cached_property
    def _may_be_comma(self) -> bool:
        texts = (column for column in self.sheet.columns.values() if is_text(column))
        return self._layout.decimal == "," or any(pc.match_substring(c, ",").true_count for c in texts)

    @cached_property
    def _sheet_marks(self) -> set[str]:
        return {mark for column in self.sheet.columns.values() if is_text(column) for mark in _marks(column)}


def _spellings(text: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Which cells are numbers with a decimal comma, with a decimal point, and in any way."""
    comma, point = _like(text, SPELLING[","]), _like(text, SPELLING["."])
    return comma, point, pc.or_(pc.or_(comma, point), _like(text, PLAIN))


def _are_measures(text: pa.Array, measures: pa.Array) -> bool:
    """Whether the letters after numbers are units of measure, unlike in `1A`, `2B` or `1 low`, `2 high`."""
    found = pc.unique(measures).drop_null().to_pylist()
    if not found or not _like(text, r"\d[ .,%°]").true_count:
        return False
    if all(each in SCALES or each in MULTIPLES for each in found):
        return True
    count = len(measures) - measures.null_count
    if len(found) == 1 and _like(text, r"\d[ %°]").true_count:
        return True
    return bool(
        count >= max(SENSOR_VALUES, 2 * len(found), len(text) / 2) and _like(text, r"\d[ .,]").true_count
    )


def _marks(text: pa.Array) -> set[str]:
    """The decimal marks that some cell proves."""
    sure = pc.invert(_like(text, TWO_WAYS))
    return {mark for mark, pattern in SPELLING.items() if pc.and_(sure, _like(text, pattern)).true_count}


def _like(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False)


def _finite(values: pa.Array) -> pa.Array:
    infinite = np.isinf(values.to_numpy(zero_copy_only=False))
    return pc.if_else(infinite, None, values) if infinite.any() else values


def as_names(sheet: Sheet, name: str) -> pa.Array:
    """A column as pa.string(). Text stays as it is; the number 7.0 is `7`."""
    column = sheet.columns[name]
    if is_text(column):
        return column
    if pa.types.is_nested(column.type):
        raise RulrayError(f"{sheet.source}: column {name} holds {column.type}, not names.")
    if pa.types.is_null(column.type):
        return column.cast(pa.string())
    if isinstance(column, pa.ExtensionArray):  # UUIDs
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    coded = column.dictionary_encode()
    names = coded.dictionary
    if pa.types.is_integer(names.type):
        return names.cast(pa.string()).take(coded.indices)
    spelled = zip(names.to_pylist(), names.cast(pa.string()).to_pylist())
    whole = [
        None if value != value else str(int(value)) if is_number(names) and value % 1 == 0 else text
        for value, text in spelled
    ]
    return pa.array(whole, pa.string()).take(coded.indices)


def as_units(sheet: Sheet, name: str) -> pa.Array:
    return unit_names(as_names(sheet, name))


def unit_names(names: pa.Array) -> pa.Array:
    """A column as names of units.

    Names that look alike are alike: an accent may be a character of its own, and a space may not break.
    """
    letters = names.buffers()[2]
    if not letters or np.frombuffer(letters, np.uint8).max(initial=0) < 128:
        return names
    coded = names.dictionary_encode()
    plain = [unicodedata.normalize("NFC", text).replace("\xa0", " ") for text in coded.dictionary.to_pylist()]
    return pa.array(plain, pa.string()).take(coded.indices)


def as_categories(sheet: Sheet, name: str) -> pa.Array:
    """Like `as_names`, with null for a marker such as `?`, and `1` for the text `1.0`."""
    coded = as_names(sheet, name).dictionary_encode()
    names = pc.replace_substring_regex(coded.dictionary, r"^(-?\d+)(\.0+|,00?)$", r"\1")
    return pc.if_else(pc.is_in(pc.utf8_lower(names), NO_CATEGORY), None, names).take(coded.indices)
