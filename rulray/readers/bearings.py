"""The frequencies at which a bearing's faults would show, from its orders and the speed of its shaft."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.readers.layout import Layout
from rulray.readers.roles import word
from rulray.readers.sheet import key
from rulray.readers.vibration import FAULTS

SPEEDS = {"rpm", "speed", "shaftspeed", "shaftrpm", "speedrpm", "rotationalspeed", "shafthz", "speedhz"}
SHAFT = "shaft"  # in Hz


def speed_column(names: Iterable[str]) -> str | None:
    return next((name for name in names if word(name) in SPEEDS), None)


def in_hertz(name: str, speeds: np.ndarray) -> np.ndarray:
    return speeds / (1 if "hz" in key(name) else 60)


def geometry(facts: pd.DataFrame | None) -> pd.DataFrame:
    """By unit, those of the FAULTS' orders and the SHAFT's speed that the facts give."""
    if facts is None:
        return pd.DataFrame()
    named = {word(name): name for name in facts if word(name) in FAULTS}
    named |= {SHAFT: speed} if (speed := speed_column(facts)) else {}
    if texts := [name for name in named.values() if not pd.api.types.is_numeric_dtype(facts[name])]:
        raise RulrayError(
            f"--units: {some(texts)} must hold numbers, such as 7.09 for an order and 1800 for a speed."
        )
    known = facts[list(named.values())].set_axis(list(named), axis=1)
    return known.assign(shaft=in_hertz(speed, known[SHAFT])) if speed else known


def geometry_of(units: pa.Table | None) -> pd.DataFrame:
    return geometry(None if units is None else units.to_pandas().set_index("unit"))


def remembered(known: pd.DataFrame) -> dict[str, str]:
    """The geometry for `Layout.having_seen`: a value that all units share stands for later ones too."""
    return {str(name): repr(float(own.max())) if own.nunique() == 1 else "nan" for name, own in known.items()}


def fault_lines(
    layout: Layout, known: pd.DataFrame, units: np.ndarray, shaft: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The frequency [rows] in Hz of each fault whose order the fleet has.

    The `shaft`'s speed in those rows overrules the facts.
    """

    def of(name: str) -> np.ndarray:
        own = known[name].reindex(units).to_numpy(float) if name in known else np.full(len(units), np.nan)
        return np.where(np.isnan(own), float(layout.settled.get(name, "nan")), own)

    speed = of(SHAFT) if shaft is None else np.where(np.isnan(shaft), of(SHAFT), shaft)
    return {order: of(order) * speed for order in FAULTS if order in known or order in layout.settled}
