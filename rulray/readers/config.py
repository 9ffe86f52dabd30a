"""A layout from flags or keywords, and the `[files]` table of a config file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rulray.core.errors import RulrayError
from rulray.core.settings import check_names, read_toml
from rulray.readers.layout import OPTIONS, Layout


def make_layout(given: Mapping[str, Any], config: str | None = None) -> Layout:
    """The layout from flags and a config file.

    What is `given`, and not None, overrules the file. A list stands for `A,B`, and a table for `A=x,B=y`.
    """
    saved = read_toml(config).get("files", {})
    try:
        if not isinstance(saved, dict):
            raise RulrayError("files must be a table. Write [files] on a line above its settings.")
        saved = {name.replace("-", "_"): value for name, value in saved.items()}
        check_names(saved, OPTIONS)
    except RulrayError as error:
        raise RulrayError(f"{config}: {error}") from error
    values = saved | {name: value for name, value in given.items() if value is not None}
    texts: dict[str, Any] = {name: _text(value) for name, value in values.items()}
    return Layout(**texts)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={item}" for name, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
