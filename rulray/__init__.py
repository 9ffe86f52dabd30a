"""Remaining useful life for every machine in a fleet."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rulray.core.errors import RulrayError

if TYPE_CHECKING:
    from rulray.api.fleets import forecast, import_fleet, inspect, report
    from rulray.api.model import Model, load_model
    from rulray.api.planning import demand, lifetimes, plan
    from rulray.api.proving import audit, backtest, restore, retrain
    from rulray.api.scoring import evaluate, nightly, score
    from rulray.api.training import finetune, train, tune

__all__ = [
    "Model",
    "RulrayError",
    "audit",
    "backtest",
    "demand",
    "evaluate",
    "finetune",
    "forecast",
    "import_fleet",
    "inspect",
    "lifetimes",
    "load_model",
    "nightly",
    "plan",
    "report",
    "restore",
    "retrain",
    "score",
    "train",
    "tune",
]
_MODULES = {
    "fleets": ("forecast", "import_fleet", "inspect", "report"),
    "planning": ("demand", "lifetimes", "plan"),
    "model": ("Model", "load_model"),
    "proving": ("audit", "backtest", "restore", "retrain"),
    "scoring": ("evaluate", "nightly", "score"),
    "training": ("finetune", "train", "tune"),
}


def __getattr__(name: str) -> Any:
    """torch and pandas take seconds to import, which `rulray --help` should not wait for."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"rulray.api.{module}"), name)
    raise AttributeError(f"module 'rulray' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
