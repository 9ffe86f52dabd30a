"""Everything that can be chosen about training, from a TOML file, flags or keyword arguments."""

from __future__ import annotations

import difflib
import json
import tomllib
from collections.abc import Iterable
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rulray.core.errors import RulrayError
from rulray.core.storage import Location


def _between(low: float, high: float, default: Any = None) -> Any:
    return Field(default, ge=low, le=high)


class TrainConfig(BaseModel):
    """The settings of training.

    None leaves a setting to the network's default or to the data. docs/training.md describes each.
    """

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)

    model: str = "causal"
    cap: float | None = _between(1e-9, 1e12)
    seed: int = _between(0, 2**31 - 1, 0)
    workers: int | None = _between(1, 1024)
    members: int | None = _between(1, 16)
    sequence_length: int | None = _between(1, 10**9)
    kernel_size: int | None = _between(2, 15)
    channels: int | None = _between(2, 1024)
    dropout: float | None = _between(0, 0.9)
    smoothing: float | None = _between(0.02, 1)
    learning_rate: float | None = _between(1e-7, 1e3)
    weight_decay: float | None = _between(0, 10)
    batch_size: int | None = _between(1, 65_536)
    epochs: int | None = _between(1, 100_000)
    steps: int | None = _between(1, 10**9)
    noise: float | None = _between(0, 5)
    stretch: float | None = _between(0, 1)
    midlife: float | None = _between(0, 1)
    damage: float | None = _between(0, 1)
    false_alarms: float | None = _between(1e-3, 100)

    def __getitem__(self, name: str) -> Any:
        """A setting that the caller knows to be there, in a config whose defaults have been filled in."""
        return getattr(self, name)

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def changed(self, **changes: Any) -> TrainConfig:
        """A copy with those of the `changes` that are not None.

        A new length of training replaces the old, in either measure.
        """
        changes = {n: v.item() if hasattr(v, "item") else v for n, v in changes.items() if v is not None}
        check_names(changes)
        if {"epochs", "steps"} <= changes.keys():
            raise RulrayError("epochs and steps both set the length of training. Give one of them.")
        length = {"epochs": None, "steps": None} if changes.keys() & {"epochs", "steps"} else {}
        try:
            return TrainConfig.model_validate(self.model_dump() | length | changes)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise RulrayError(f"{name} is {changes[name]!r}. Give {_allowed(name)}.") from None

    @property
    def identity(self) -> str:
        """As TOML, the settings that decide what is learnt; the number of workers may change on a rerun."""
        return "".join(
            f"{name} = {json.dumps(value)}\n" for name, value in self.given().items() if name != "workers"
        )


NAMES = tuple(TrainConfig.model_fields)


def kind_of(name: str) -> type:
    annotation: Any = TrainConfig.model_fields[name].annotation
    kind: type = (get_args(annotation) or [annotation])[0]
    return kind


def _allowed(name: str) -> str:
    if kind_of(name) is str:
        return "a name"
    low, high = TrainConfig.model_fields[name].metadata
    return f"{'a whole number' if kind_of(name) is int else 'a number'} from {low.ge:g} to {high.le:g}"


def check_names(names: Iterable[str], known: Iterable[str] = NAMES) -> None:
    known = list(known)
    for name in set(names).difference(known):
        near = difflib.get_close_matches(name, known, 1)
        remedy = f"Did you mean {near[0]}?" if near else f"The settings are {', '.join(known)}."
        raise RulrayError(f"There is no setting {name!r}. {remedy}")


def read_toml(config: str | None) -> dict[str, Any]:
    try:
        return tomllib.loads(Location(config).read_bytes().decode("utf-8-sig")) if config else {}
    except ValueError as error:
        raise RulrayError(f"{config} is not valid TOML ({error}). Correct it.") from error


def read_config(config: str | None) -> tuple[TrainConfig, dict[str, Any]]:
    """The file's settings, and its `[search]` table. Its `[files]` table is for the readers."""
    values = read_toml(config)
    search, _ = values.pop("search", {}), values.pop("files", {})
    try:
        return TrainConfig().changed(**values), search
    except RulrayError as error:
        raise RulrayError(f"{config}: {error}") from error
