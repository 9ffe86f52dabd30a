"""How the alerts of some nights fared: how many there were, and which failures they came before."""

from __future__ import annotations

from typing import Any

import numpy as np

from rulray.decisions.followup import FollowUp
from rulray.scoring.history import date_of
from rulray.scoring.table import key_columns

MOST_LISTED = 200  # the latest


def alert_record(followed: FollowUp, horizon: float) -> dict[str, Any] | None:
    """The figures on the alerts of some nights.

    An alert lasts while any row of its unit has one. None if no night knows of alerts.
    """
    rows = followed.rows[followed.rows.alert.notna()]
    if rows.empty:
        return None
    reach = max(horizon, followed.gap) * (1 + 1e-9)
    rows = rows.assign(alert=rows.alert.astype(bool))
    rows["warns"] = rows.alert & rows.failed & (rows.to_end <= reach)
    nights = (
        rows.groupby(["unit", "night"])
        .agg({"alert": "any", "warns": "any", "alert_sensors": "first"})
        .reset_index()
    )
    begins = nights.alert & ~nights.groupby("unit").alert.shift(fill_value=False)
    nights["open"] = nights.night == nights.groupby("unit").night.transform("max")
    alerts = nights[nights.alert].groupby(begins.cumsum()).agg(
        unit=("unit", "first"), first=("night", "min"), last=("night", "max"), sensors=("alert_sensors", "first"),
        warns=("warns", "any"), open=("open", "any"),
    )  # fmt: skip
    alerts["outcome"] = np.select([alerts.warns, alerts.open], ["failure", "standing"], "ended")
    # The warning is that of the alert that stood before the failure, and not of an earlier one in the same life.
    run = (rows.alert & ~rows.groupby("life").alert.shift(fill_value=False)).cumsum()[rows.alert]
    warning = rows[rows.alert][run.isin(run[rows.warns])].groupby("life").to_end.max()
    days = np.unique(nights.night)
    years = len(nights) * (np.median(np.diff(days)) if len(days) > 1 else 1) / 365.25
    listed = alerts.sort_values(["first", "unit"]).tail(MOST_LISTED)
    record = {
        "count": len(alerts),
        "per_unit_year": len(alerts) / years,
        "share_of_nights": float(nights.alert.mean()),
        **{name: int((alerts.outcome == name).sum()) for name in ("failure", "standing", "ended")},
        "failures": len(followed.failures.drop_duplicates([*key_columns(followed.failures), "time"])),
        "failures_preceded": int(followed.failures.life.isin(warning.index).sum()),
        "warning_time": float(warning.median()),
        "each": [
            {
                "unit": a.unit,
                "from": str(date_of(a.first)),
                "to": str(date_of(a.last)),
                "sensors": a.sensors,
                "outcome": a.outcome,
            }
            for a in listed.itertuples()
        ],
    }
    return record | {"text": _in_words(record, followed.clock.unit_name)}


def _in_words(record: dict[str, Any], unit: str) -> str:
    text = (
        "Alerts for leaving normal behaviour: {count:,}, or {per_unit_year:.2g} a unit-year. {failure:,} led up to a "
        "failure, {ended:,} ended without one and {standing:,} still stand."
    ).format(**record)
    early = f", typically {record['warning_time']:.3g} {unit} ahead" if record["failures_preceded"] else ""
    before = " An alert came before {failures_preceded:,} of {failures:,} failures".format(**record)
    return f"{text}{before}{early}." if record["failures"] else text
