"""No command overwrites something that rulray did not write."""

from __future__ import annotations

import re
from collections.abc import Callable

from rulray.core.errors import RulrayError, some
from rulray.core.storage import DRAFT, Location

LITTER = (".DS_Store", "Thumbs.db")


def claim_folder(folder: Location, what: str, ours: str) -> None:
    """Refuse `folder` unless every path in it matches the pattern `ours`. `what` is e.g. `a model`."""
    if folder.kind() == "file":
        raise RulrayError(f"{folder} is a file, and {what} is a folder. Choose another location.")
    paths = [file.location.below(folder) for file in folder.files()]
    if not folder.name.startswith("_draft-"):
        _check_outside(folder)
    _sweep(folder, paths)
    foreign = [path for path in paths if not re.fullmatch(ours, path) and not path.endswith((DRAFT, *LITTER))]
    if foreign:
        raise RulrayError(
            f"{folder} holds files that are not part of {what} ({some(foreign, 3)}). "
            "Choose an empty or new location."
        )


def claim_file(file: Location, what: str, is_ours: Callable[[bytes], bool]) -> None:
    """Refuse `file` if it exists and `is_ours(content)` is false. `what` is e.g. `a plan`."""
    kind = file.kind()
    _check_outside(file)
    _sweep(file.parent, file.parent.children() if file.is_local else [])
    if kind == "directory" or (kind and not is_ours(file.read_bytes())):
        raise RulrayError(f"{file} exists and is not {what} that rulray wrote. Choose another name.")


def _sweep(folder: Location, paths: list[str]) -> None:
    """Remove the drafts that a killed run left."""
    for path in (path for path in paths if path.endswith(DRAFT) and folder.is_local):
        (folder / path).discard_if_abandoned()


def _check_outside(output: Location) -> None:
    """Refuse a place inside a fleet, a table or a model.

    A stray file in a fleet or a table would break it for other programs, and in a model for the next `train`.
    """
    for folder in (output.parent, output.parent.parent):
        names = folder.children()
        nights = [name for name in names if name.startswith("date=")][:1]
        holds = {
            "a fleet": "_fleet.json" in names,
            "a model": "model.json" in names and any(name.endswith(".safetensors") for name in names),
            "a RUL table": any("rul.parquet" in (folder / name).children() for name in nights),
        }
        for what in filter(holds.get, holds):
            raise RulrayError(
                f"{output} lies inside {what}, {folder}, which it would break. Put it beside that."
            )
