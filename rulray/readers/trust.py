"""Numbers that are not readings: markers such as -9999, and values that a quality column flags."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.readers.layout import NONE, Layout, listed
from rulray.readers.numbers import as_categories
from rulray.readers.roles import Roles, word
from rulray.readers.sheet import Sheet, TwoWaysError, find, flags

_NINES = [*(10.0**n - 1 for n in range(3, 10)), 999.9, 999.99, 9999.9, 9999.99, 99999.9]
_USUAL = [*_NINES, *(-n for n in _NINES), -99, -99.9, -99.99, -999.25, -6999, -7777, -8888, -1e9, -1e10]
_USUAL += [32767, -32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1]  # the ends of the integer types
# A vehicle's bus sends "not available" with all bits set, and its decoder scales that like any other value.
_SCALES = (0.5, 0.125, 0.1, 0.05, 0.01, 0.005, 0.001, 1 / 32, 1 / 128, 1 / 256, 1 / 512)
_USUAL += [round((2**bits - 1) * scale, 9) for bits in (16, 32) for scale in _SCALES] + [65535 / 32 - 273]
MARKERS = frozenset([*_USUAL, *np.array(_USUAL, np.float32).tolist()])
HUGE = 1e30  # near the largest float32, which loggers write for an overload
QUALITY = r"(data|opc|tag|is)?(quality|valid|validity)(code|flag|detail)?|isgood"
DOUBT = r"(is)?(questionable|invalid|suspect)|isbad"  # true for a bad reading
BAD = re.compile(r"bad|invalid|uncertain|questionable|suspect")
BAD_QUALITY = re.compile(rf"{BAD.pattern}|poor|false|no$|not? ?(ok|good|valid)|err|fail|stale")
OPC_GOOD = ",".join(map(str, range(192, 220)))


def without_markers(sheet: Sheet, name: str, values: pa.Array, layout: Layout) -> pa.Array:
    """The values with markers such as -9999 as missing.

    A usual marker counts only if no reading comes near it: a speed may well pass through 9999.
    """
    given = listed(layout.missing)
    if given == [NONE]:
        return values
    numbers = values.to_numpy(zero_copy_only=False)
    low, high = np.fmin.reduce(numbers, initial=0.0), np.fmax.reduce(numbers, initial=0.0)
    marked = np.False_
    if NONE not in given:
        for sign, extreme in ((-1, low), (1, high)):
            if extreme in MARKERS or abs(extreme) >= HUGE:
                candidates = (np.isin(numbers, list(MARKERS)) | (np.abs(numbers) >= HUGE)) & (
                    sign * numbers > 0
                )
                reach = np.fmax.reduce(sign * numbers, where=~candidates, initial=0.0)
                marked = marked | (candidates & (sign * numbers > 2 * reach))
    for marker in given:
        with contextlib.suppress(ValueError):
            marked = marked | np.isclose(numbers, float(marker), rtol=6e-8, atol=0)
    if not marked.any():
        return values
    sheet.notes.append(f"{name}: {numbers[marked][0]:.10g} read as missing ({marked.sum():,} cells)")
    return pa.array(numbers, mask=marked | flags(values.is_null()))


def quality_columns(
    source: str, names: Sequence[str], roles: Roles, layout: Layout
) -> Iterator[tuple[str, str | None]]:
    """Each column that by its name may flag readings, and the sensor that it speaks of; None for all."""
    named = (layout.quality or "").partition("=")[0].strip()
    if named == NONE:
        return
    given = find(names, named) if named else None
    if named and not given and not layout.time_kind and bool(roles.tag) >= bool(layout.tag):
        raise RulrayError(f"{source} has no column {named}. It has {some(names, 8)}. Check --quality.")
    others = [name for name in names if name not in roles.columns]
    for name in others:
        paired = re.fullmatch(rf"(.+?)[.:/]?({QUALITY}|{DOUBT}|status|flag)", word(name))
        sensor = next((other for other in others if word(other) == paired[1]), None) if paired else None
        one_reading = roles.tag or len(others) == 2
        whole = re.fullmatch(f"{QUALITY}|{DOUBT}" + ("|status(code)?" if one_reading else ""), word(name))
        if sensor or whole or name == given:
            yield name, sensor


def flagged_bad(sheet: Sheet, name: str, layout: Layout, *, expected: bool) -> np.ndarray | None:
    """The rows that a quality column flags; None if it is no such column after all.

    `expected` says that the column can hardly be anything else.
    """
    named, _, good = (layout.quality or "").partition("=")
    given = bool(find([name], named))
    about_quality = given or bool(re.search(f"({QUALITY})$", word(name)))
    coded = pc.utf8_lower(as_categories(sheet, name)).dictionary_encode()
    codes = coded.dictionary.to_pylist()
    if not given and len(codes) > 20:
        return None
    if not good and re.search(f"({DOUBT})$", word(name)):
        about_quality, good = True, "0,false,no"
    elif not good and word(name) == "statuscode" and all(code.isdecimal() for code in codes):
        # OPC UA sets one of the two highest bits for a reading that is not good.
        about_quality, good = True, ",".join(["0", *(code for code in codes if int(code) < 2**30)])
    elif not good and about_quality and codes and all(code.isdecimal() for code in codes):
        standard = any(word(other) == "opcquality" != word(name) for other in sheet.columns)
        if standard and not given:  # that column decides
            return np.zeros(len(sheet.rows), bool)
        good = layout.settled.get("good quality", "")
        good = good or (OPC_GOOD if "192" in codes else "1" if re.search("valid|good", word(name)) else "")
        if good:
            sheet.shown["good quality"] = good
        elif len(codes) > 1 and (given or expected) and not layout.time_kind:
            usual = codes[pc.mode(coded.indices)[0]["mode"].as_py()]
            raise TwoWaysError(
                f"{sheet.source}: column {name} holds the quality codes {some(codes)}. "
                f"Name the good ones, as in --quality '{name}={usual}', or give --quality {NONE}."
            )
    if good and about_quality:
        bad = [code not in listed(good.casefold()) for code in codes]
    else:
        bad = [bool((BAD_QUALITY if about_quality else BAD).match(code)) for code in codes]
        if not any(bad) and not given and not (about_quality and expected):
            return None
    return np.array([*bad, False])[coded.indices.fill_null(len(codes)).to_numpy()]
