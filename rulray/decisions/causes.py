"""Why a unit's risk is not what it was on an earlier night."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rulray.decisions.changes import NO_FAULT, chances_by
from rulray.scoring.table import key_columns

CAUSES = ("age", "sensors", "work_order", "lost_data", "new_model")
COLUMNS = ("why", *(f"by_{cause}" for cause in CAUSES))
LEAST = 0.005  # of a risk, for a cause to be named


def with_causes(listed: pd.DataFrame, rows: pd.DataFrame, before: pd.DataFrame | None) -> pd.DataFrame:
    """The changes that are `listed`, with COLUMNS. `rows` and `before` are the two nights'.

    Age's share is what the earlier curve foretold for a unit that lasted until now. The rest goes to the one thing
    that makes the two answers differ, and to the sensors only if nothing else does.
    """
    listed, keys = listed.reset_index(drop=True), key_columns(rows)
    shares = pd.DataFrame(np.nan, listed.index, COLUMNS[1:]).assign(why=pd.Series(dtype="str"))
    if before is not None and set(keys) <= set(before) and len(listed):
        now, then = (listed[keys].merge(night, "left", on=keys) for night in (rows, before))
        known = now.rul.notna() & then.rul.notna() & listed.previous_risk.notna() & listed.risk.notna()
        renewed = (now.age < then.age) & then.rul.notna() & listed.risk.notna()
        if (known := known | renewed).any():
            shares.loc[known] = _shares(listed[known], now[known], then[known], renewed[known])[list(shares)]
    return listed.join(shares[list(COLUMNS)])


def _shares(listed: pd.DataFrame, now: pd.DataFrame, then: pd.DataFrame, renewed: pd.Series) -> pd.DataFrame:
    aged, horizon = (now.age - then.age).fillna(0).clip(lower=0), listed.horizon
    was, lasted, by_then = chances_by(then, np.column_stack([horizon, aged, aged + horizon])).T
    foretold = np.where(lasted < 1 - 1e-6, (by_then - lasted) / np.maximum(1 - lasted, 1e-6), 1)
    age = np.where(aged > 0, foretold - was, 0)
    rest = listed.risk - listed.previous_risk.fillna(pd.Series(was, listed.index)) - age
    faults = [
        bool(set(a.split(",")).difference(NO_FAULT) ^ set(b.split(",")).difference(NO_FAULT))
        for a, b in zip(now.status, then.status)
    ]
    cause = np.select(
        [renewed, now.model != then.model, np.array(faults)],
        ["work_order", "new_model", "lost_data"],
        "sensors",
    )
    named = now.top_sensors.astype("str").replace("", None).fillna(now.alert_sensors).fillna("its sensors")
    words = named.where(
        cause == "sensors",
        pd.Series(cause, listed.index).map(
            {"work_order": "a work order", "new_model": "a new model", "lost_data": "faults in its data"}
        ),
    )
    why = [
        "; ".join(f"{100 * share:+.0f} points from {name}" for name, share in pair if abs(share) >= LEAST)
        for pair in zip(zip(words, rest), zip(["age"] * len(age), age))
    ]
    return pd.DataFrame({f"by_{name}": rest.where(cause == name, 0) for name in CAUSES}).assign(
        by_age=age, why=why
    )
