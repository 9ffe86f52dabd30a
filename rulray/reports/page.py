"""A page is one file: its style, its scripts and its data are all inside it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from rulray.core.outputs import claim_file
from rulray.core.storage import Location

MARK = b'<meta name="generator" content="rulray">'
_COMPACT: dict[str, Any] = {"separators": (",", ":"), "allow_nan": False, "ensure_ascii": False}


def claim(page: Location) -> None:
    claim_file(page, "a page", lambda content: MARK in content[:500])


def rounded(values: Any, digits: int = 3) -> Any:
    """For JSON: `digits` figures of the largest value, and None for NaN."""
    values = np.asarray(values, float)
    largest = np.abs(values[np.isfinite(values)]).max(initial=1e-9)
    near = np.round(values, max(digits - 1 - int(np.floor(np.log10(largest))), 0))
    return np.where(np.isfinite(near), near, np.array(None)).tolist()


def whole(values: Any) -> list[int | None]:
    """For JSON: whole numbers, and None for NaN."""
    near = np.rint(np.asarray(values, float))
    if np.abs(near).max(initial=0) < 2**62:  # so none is NaN
        return list(near.astype(np.int64).tolist())
    return [None if value != value else int(value) for value in near.tolist()]


def packed(values: np.ndarray, digits: int = 3) -> list[int | None]:
    """[exponent, base, n, ...], where a value is (base + n) * 10 ** exponent, to `digits` figures of their range."""
    known = [value for value in values.tolist() if value == value] or [0.0]
    low, high = min(known), max(known)
    span = max(high - low or abs(high) / 1000, 1e-9 * max(abs(low), abs(high))) or 1
    exponent = math.floor(math.log10(span)) + 1 - digits
    base = round(low / 10.0**exponent)
    return [exponent, base, *whole(values / 10.0**exponent - base)]


def size_of(data: Any) -> int:
    """The bytes that it takes in a page."""
    return len(htmlsafe_json_dumps(data, **_COMPACT).encode())


def render(script: str, title: str, data: dict[str, Any], uses: Sequence[str] = ()) -> bytes:
    """A page as one HTML file.

    `script` names the file in assets/ that draws `data`, and `uses` others that it needs. Users' text reaches the
    page only as JSON.
    """
    assets = files("rulray.reports") / "assets"
    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = _COMPACT
    style, page, *scripts = (
        (assets / name).read_text("utf-8") for name in ("page.css", "page.html", "charts.js", *uses, script)
    )
    return (
        environment.from_string(page)
        .render(title=title, style=style, script="".join(scripts), data=data)
        .encode()
    )
