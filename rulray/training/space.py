"""The settings that a search varies."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from rulray.core.errors import RulrayError
from rulray.core.settings import TrainConfig, check_names, kind_of
from rulray.models.design import spec_of

FIXED = {
    "cap": "errors under different caps cannot be compared",
    "seed": "that would search for luck",
    "false_alarms": "it has no bearing on the RUL",
    "workers": "it does not make a model better",
}


def check_search(search: Any) -> None:
    """A list gives a setting's choices, and a table with `low`, `high` and perhaps `log` gives its range."""
    if not isinstance(search, dict):
        raise RulrayError("search must be a table: write [search] and the settings below it.")
    check_names(search)
    for name, spec in search.items():
        if name in FIXED:
            raise RulrayError(f"[search] cannot vary {name}: {FIXED[name]}. Remove it.")
        is_range = isinstance(spec, dict) and {"low", "high"} <= spec.keys() <= {"low", "high", "log"}
        if not (is_range and name != "model") and not (isinstance(spec, list) and spec):
            raise RulrayError(
                f"[search] {name} is {spec!r}. Give a list of choices, or {{low = ..., high = ...}}."
            )
        for value in (spec["low"], spec["high"]) if is_range else spec:
            spec_of(TrainConfig().changed(**{name: value}).model)
        if is_range and (spec["low"] > spec["high"] or (spec.get("log") and spec["low"] <= 0)):
            raise RulrayError(f"[search] {name}: low must be at most high, and above 0 with log. Correct it.")


@dataclass(frozen=True)
class Space:
    base: TrainConfig
    ranges: dict[str, Any]  # as in the config file's [search] table

    @classmethod
    def of(cls, base: TrainConfig, search: dict[str, Any], life: float) -> Space:
        """The space to search.

        `life` is the median life in readings. A setting that the user fixed is not searched by default.
        """
        check_search(search)
        # A windowed network's cost grows with its window; the default one's does not.
        longest = min(round(life / 2), 256) if spec_of(base.model).windowed else round(1.3 * life)
        shortest = min(max(round(life / 14), 5), longest // 4 + 5)
        usual = {
            "kernel_size": {"low": 2, "high": 5},
            "sequence_length": {"low": shortest, "high": max(longest, 32), "log": True},
            "dropout": {"low": 0.0, "high": 0.5},
        }
        return cls(base, {name: spec for name, spec in usual.items() if base[name] is None} | search)

    def __call__(self, trial: Any) -> dict[str, Any]:
        """An Optuna trial's number and settings: only those that its network has, and none for the first trial."""
        params: dict[str, Any] = {}
        for name in sorted(self.ranges, key=lambda name: name != "model") if trial.number else ():
            spec = self.ranges[name]
            if name in spec_of(params.get("model", self.base.model)).unused:
                continue
            if isinstance(spec, list):
                params[name] = trial.suggest_categorical(name, spec)
            else:
                suggest = trial.suggest_int if kind_of(name) is int else trial.suggest_float
                params[name] = suggest(name, spec["low"], spec["high"], log=bool(spec.get("log")))
        drawn = self.base.changed(**params)
        if (drawn.sequence_length or math.inf) < (shortest := spec_of(drawn.model).shortest):
            params["sequence_length"] = shortest
        return params | {"number": trial.number}
