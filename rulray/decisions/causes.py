"""Why a unit's risk is not what it was on an earlier night."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rulray.decisions.changes import NO_FAULT, chances_by
from rulray.scoring.table import key_columns

CAUSES = AGE, SENSORS, WORK_ORDER, LOST_DATA, NEW_MODEL = (
    "age",
    "sensors",
    "work_order",
    "lost_data",
    "new_model",
)
WORDS = dict(zip(CAUSES, ("age", "its sensors", "a work order", "faults in its data", "a new model")))
LEAST = 0.005  # of a risk, for a cause to be named
MOST_NAMED, OTHERS = 3, "other sensors"


def with_causes(
    listed: pd.DataFrame,
    rows: pd.DataFrame,
    before: pd.DataFrame | None,
    measured: Sequence[pd.DataFrame] = (),
) -> pd.DataFrame:
    """The changes that are `listed`, with `why` and a column for each cause. `rows` and `before` are the two nights'.

    `measured` are from `LastNight.shares`.
    """
    listed, keys = listed.reset_index(drop=True), key_columns(rows)
    totals, why = pd.DataFrame(np.nan, listed.index, CAUSES), pd.Series(dtype="str")
    if before is not None and set(keys) <= set(before) and len(listed):
        now, then = (listed[keys].merge(night, "left", on=keys) for night in (rows, before))
        known = then.rul.notna() & listed.risk.notna() & (listed.previous_risk.notna() | (now.age < then.age))
        if known.any():
            found = pd.concat([pd.DataFrame(columns=[*keys, "cause", "name", "share"]), *measured])
            found = (
                listed.loc[known, keys]
                .reset_index()
                .astype({key: "str" for key in keys})
                .merge(found.astype({"share": float} | {key: "str" for key in keys}))
            )
            shares = _shares(listed[known], now[known], then[known], found.set_index("index"))
            sums = shares.groupby([shares.index, "cause"]).share.sum().unstack()
            totals.loc[known], why = sums.reindex(columns=CAUSES).fillna(0), _in_words(shares)
    return listed.assign(why=why).join(totals.add_prefix("by_"))


def _shares(
    listed: pd.DataFrame, now: pd.DataFrame, then: pd.DataFrame, measured: pd.DataFrame
) -> pd.DataFrame:
    """The columns cause, name and share, indexed like `listed`. Each change's shares add up to it.

    What was not measured goes to the one thing that makes the two nights differ, and to the sensors only if nothing
    else does. Where nothing was, age gets what the earlier curve foretold for a unit that lasted until now.
    """
    aged, horizon = (now.age - then.age).fillna(0).clip(lower=0), listed.horizon
    was, lasted, by_then = chances_by(then, np.column_stack([horizon, aged, aged + horizon])).T
    foretold = np.where(lasted < 1 - 1e-6, (by_then - lasted) / np.maximum(1 - lasted, 1e-6), 1)
    repaired = listed.index.isin(measured.index[measured.cause == WORK_ORDER])
    measured = measured.loc[measured.share.notna(), ["cause", "name", "share"]]
    explained = measured.share.groupby(level=0).sum().reindex(listed.index)
    age = pd.Series(foretold - was, listed.index).where((aged > 0) & explained.isna(), 0)
    rest = listed.risk - listed.previous_risk.fillna(pd.Series(was, listed.index)) - age - explained.fillna(0)
    faults = [
        bool(set(a.split(",")).difference(NO_FAULT) ^ set(b.split(",")).difference(NO_FAULT))
        for a, b in zip(now.status, then.status)
    ]
    cause = np.select(
        [(now.age < then.age) | repaired, now.model != then.model, np.array(faults)],
        [WORK_ORDER, NEW_MODEL, LOST_DATA],
        SENSORS,
    )
    blamed = now.top_sensors.astype("str").replace("", None).fillna(now.alert_sensors)
    name = blamed.where((cause == SENSORS) & explained.isna()).fillna("")
    return pd.concat(
        [
            measured,
            pd.DataFrame({"cause": cause, "name": name, "share": rest}),
            age.to_frame("share").assign(cause=AGE, name=""),
        ]
    )


def _in_words(shares: pd.DataFrame) -> pd.Series:
    """For each change, a text such as `heat +31 points; age +4 points`, from the largest cause down."""
    shares = shares.iloc[np.argsort(-shares.share.abs().to_numpy(), kind="stable")]
    of_sensor = shares.cause == SENSORS
    rank = of_sensor.groupby(level=0).cumsum()
    minor = (
        of_sensor & (rank > 1) & ((rank > MOST_NAMED) | (shares.share.abs() < LEAST) | (shares.name == ""))
    )
    named = of_sensor & (shares.name != "")
    words = shares.cause.map(WORDS).mask(named, shares.name).mask(minor, OTHERS)
    totals = shares.share.groupby([shares.index, words], sort=False).sum()
    told, large = {index: list[str]() for index in shares.index}, totals[totals.abs() >= LEAST]
    for (index, source), share in sorted(
        large.items(), key=lambda item: (item[0][1] == OTHERS, -abs(item[1]))
    ):
        points = round(100 * share)
        told[index].append(f"{source} {points:+} point{'' if abs(points) == 1 else 's'}")
    return pd.Series({index: "; ".join(texts) for index, texts in told.items()}, dtype="str")
