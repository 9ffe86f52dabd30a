"""Readings that carry their unit of measure, such as `880 W` and `1.06 kW`, on one scale."""

from __future__ import annotations

import unicodedata

import numpy as np
import pyarrow as pa

from rulray.readers.layout import Layout
from rulray.readers.sheet import Sheet, key

_PREFIXES = {"n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3, "K": 1e3}
_PREFIXES |= {"M": 1e6, "G": 1e9, "T": 1e12}
_BASES = "W Wh VA var V A Ah Pa bar Hz J N Nm Ω ohm m m/s m/s2 g s l L l/s L/s l/min L/min B B/s".split()  # noqa: SIM905
# Each measure's base, and its size in that base.
SCALES = {prefix + base: (base, size) for base in _BASES for prefix, size in {**_PREFIXES, "": 1.0}.items()}
SCALES |= {"min": ("s", 60.0), "h": ("s", 3600.0)}
SCALES |= {f"{prefix}iB": ("B", 1024.0**power) for power, prefix in enumerate("KMGT", 1)}
SCALES |= {other: (other, 1.0) for other in ("°C", "°F", "psi", "rpm", "%", "in/s", "hp")}
# Beside plain numbers these are no measures: a dashboard writes 990 and then `1.02 K`.
MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "G": 1e9, "Bil": 1e9}


def _scale(measure: str) -> tuple[str, float]:
    measure = unicodedata.normalize("NFKC", measure)
    base, size = SCALES.get(measure, (measure, 1.0))
    return base.casefold(), size


def on_one_scale(sheet: Sheet, name: str, values: pa.Array, measures: pa.Array, layout: Layout) -> pa.Array:
    """`values` in the measure that the column had first, in this file or an earlier one.

    A value with no measure is taken to be in that one.
    """
    coded = measures.dictionary_encode()
    found = coded.dictionary.to_pylist()
    if not found:
        return values
    codes = coded.indices.fill_null(len(found)).to_numpy()
    if MULTIPLES.keys() >= set(found) and (measures.null_count > values.null_count or len(found) > 1):
        return _times(values, [MULTIPLES[each] for each in found], codes)
    entry = f"measure of {key(name)}"
    target = sheet.shown.setdefault(entry, layout.settled.get(entry, found[0]))
    if found == [target]:
        return values
    base, size = _scale(target)
    for code, measure in enumerate(found):
        if _scale(measure)[0] != base:
            problem = (
                f"is in {measure}, and earlier readings are in {target}. Export them all in one measure."
            )
            raise sheet.fault(name, int((codes == code).argmax()), problem)
    sheet.notes.append(f"{name}: {', '.join(each for each in found if each != target)} converted to {target}")
    return _times(values, [_scale(measure)[1] / size for measure in found], codes)


def _times(values: pa.Array, factors: list[float], codes: np.ndarray) -> pa.Array:
    """The values, each times its measure's factor. The code after the last factor's leaves a value as it is."""
    return pa.array(values.to_numpy(zero_copy_only=False) * np.array([*factors, 1])[codes], from_pandas=True)
