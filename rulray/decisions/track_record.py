"""The figures of `backtest` and `audit`: what was said on each night, against what happened."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rulray.core.errors import RulrayError
from rulray.decisions import reliability
from rulray.decisions.alerts import alert_record
from rulray.decisions.changes import chances_by, risk_within
from rulray.decisions.costs import Costs
from rulray.decisions.followup import FollowUp
from rulray.decisions.replay import Replay, saving_in_words
from rulray.decisions.risk import alarm_metrics, alarms
from rulray.decisions.thresholds import suggest_threshold
from rulray.models.judge import Outcomes, catches_in_words, horizons_up_to
from rulray.scoring.history import History, date_of

MOST_FAILURES = 2000  # that are listed, the latest
NO_RUL = "No night has a RUL, since no model had seen a failure."
MOST_SAID = 60  # nights that are listed before each failure


@dataclass(frozen=True)
class AlarmRule:
    """A unit needs attention when its risk of failing within the horizon reaches the threshold."""

    horizon: float
    threshold: float
    is_policy: bool = False  # units are taken to be serviced at each alarm, and not as the plan says

    def __post_init__(self) -> None:
        if not 0 < self.horizon < math.inf:
            raise RulrayError(f"The horizon is {self.horizon:g}. Give a length above 0, in the unit of RUL.")
        check_threshold(self.threshold)


def check_threshold(threshold: float | None, costs: Costs = Costs()) -> float:  # noqa: B008
    """The threshold to use, or an error if it is no chance.

    By default, the risk whose expected cost is that of a service.
    """
    if threshold is not None and not 0 < threshold <= 1:
        raise RulrayError(
            f"The threshold is {threshold:g}. Give a risk from above 0 to 1, such as 0.1 for 10%."
        )
    return threshold or costs.service / costs.failure


def judged(
    history: History, follow: Callable[[History], FollowUp], alarm: AlarmRule, costs: Costs
) -> dict[str, Any]:
    """The `track_record` of the rows that have a RUL, if any has, and the alerts of all."""
    followed = follow(history)
    if followed.rows.empty:
        raise RulrayError(
            "No unit was running on any of these nights: all are stale or stopped. Check the dates."
        )
    alerts = alert_record(followed, alarm.horizon)
    if followed.rows.rul.isna().all():
        result = _scope(followed) | {
            "horizon": alarm.horizon,
            "failures": len(followed.failures),
            "verdict": NO_RUL,
        }
    else:
        some = history.with_rul if followed.rows.rul.isna().any() else None
        result = track_record(follow(some) if some else followed, alarm, costs) | _scope(followed)
    return result | {
        "alerts": alerts,
        "verdict": f"{result['verdict']} {alerts['text'] if alerts else ''}".strip(),
    }


def _scope(followed: FollowUp) -> dict[str, Any]:
    rows = followed.rows
    return {
        "from": str(date_of(rows.night.min())),
        "to": str(date_of(rows.night.max())),
        "nights": rows.night.nunique(),
        "units": rows.unit.nunique(),
        "rul_unit": followed.clock.unit_name,
        "counts_only_running": followed.clock.has_dates and followed.clock.busy < 1,
    }


def track_record(followed: FollowUp, alarm: AlarmRule, costs: Costs | None) -> dict[str, Any]:
    """How well the risks and intervals came true, and what acting on them would have cost.

    Without `costs`, only the figures that each night's record holds. With them, rows need their `service_in`.
    """
    horizon, rows = alarm.horizon, followed.rows
    rows = reliability.with_progress(rows.assign(risk=risk_within(rows, horizon)))
    # No night speaks of the time long after a life's last one.
    last = rows.groupby("life").to_end.transform("min")
    unspoken = (last - max(horizon, followed.gap) - followed.clock.units_per_step).clip(lower=0)
    watched = rows.assign(to_end=rows.to_end - unspoken, failed=rows.failed & (unspoken == 0))

    raised = watched.risk.to_numpy() >= alarm.threshold
    rung = alarms(watched, raised, horizon)
    warning = rung[rung.fails].groupby("life").to_end.max()
    failures = followed.failures.assign(
        warning_time=followed.failures.life.map(warning),
        scored=followed.failures.life.isin(rows.life[rows.to_end <= horizon * (1 + 1e-9)]),
    )
    counted = alarm_metrics(watched, raised, horizon, 365.25 * followed.pace)
    result = {
        **_scope(followed),
        "predictions": len(rows),
        **vars(alarm),
        "failures": len(failures),
        "caught": int(failures.warning_time.notna().sum()),
        "missed": int(failures.warning_time.isna().sum()),
        "missed_unscored": int((~failures.scored).sum()),
        "warning_time": float(failures.warning_time.median()),
        "censored": rows.life[rows.ending.notna() & ~rows.failed].nunique(),
        **{name: counted[name] for name in ("false_alarms", "false_alarms_per_unit_year")},
        **reliability.calibration(rows, horizon),
        "at_the_top": reliability.at_the_top(rows, horizon),
        **reliability.coverage(rows),
        "log_loss": _log_loss(rows),
        "open_ended": float(rows.to_high.isna().mean()),
        "drift": reliability.drift(rows, horizon, followed.gap, followed.doubt),
    }
    if costs is None:
        return result
    lives = Replay.of(watched, costs)
    # Each night's plan holds until the next night's replaces it.
    ordered = watched.service_in < costs.lead_time + followed.gap * (1 - 1e-9)
    policies = {
        "plan": lives.after((watched.service_in + watched.silent_for.fillna(0)).where(ordered)),
        "alarms": lives.at_alarm(alarm.threshold),
    }
    first = {"alarms": policies["alarms"]} if alarm.is_policy else {}
    result |= {
        "catches": Outcomes.from_frame(rows).caught_by_top(
            rows.risk.to_numpy(), horizon, len(rows) / result["nights"]
        ),
        "calibration": reliability.calibration_by_band(rows, horizon),
        "cost": lives.compare(lives.fair_ages(), **first | policies),
        "suggested": suggest_threshold(watched, costs),
        "by_night": [_night(day, night, alarm) for day, night in rows.groupby("night")],
        "each_failure": _each_failure(failures, rows, followed),
    }
    return result | {"verdict": _verdict(result)}


def _log_loss(rows: pd.DataFrame) -> float:
    horizons = horizons_up_to(rows.cap.min())
    return Outcomes.from_frame(rows).log_loss(chances_by(rows, np.tile(horizons, (len(rows), 1))), horizons)


def _night(day: Any, rows: pd.DataFrame, alarm: AlarmRule) -> dict[str, Any]:
    figures = reliability.calibration(rows, alarm.horizon)
    # Until some unit has outlasted the horizon, only the failures are known.
    observed = figures["observed_risk"] if rows.failed.all() or rows.to_end.max() > alarm.horizon else np.nan
    return {
        "date": str(date_of(day)),
        "units": len(rows),
        "alarms": int((rows.risk >= alarm.threshold).sum()),
        "predicted_risk": figures["predicted_risk"],
        "observed_risk": observed,
    }


def _each_failure(failures: pd.DataFrame, rows: pd.DataFrame, followed: FollowUp) -> list[dict[str, Any]]:
    failures = failures.tail(MOST_FAILURES)
    before = rows[rows.life.isin(failures.life)].groupby("life").tail(MOST_SAID)
    shown = before[["to_end", "risk", "rul", "rul_low", "rul_high", "cap"]].round(4)
    shown = shown.rename(columns={"to_end": "life_left"})
    shown.insert(0, "date", [str(date_of(day)) for day in before.night])
    records = shown.to_dict("records")
    said = {life: [records[row] for row in own] for life, own in before.groupby("life").indices.items()}
    clock = followed.clock
    return [
        {name: value for name, value in failure.items() if name != "life"}
        | {
            "time": clock.show(failure["time"]).removesuffix(" 23:59:59.999999"),
            "caught": not np.isnan(failure["warning_time"]),
            "said": said.get(failure["life"], []),
        }
        for failure in failures.to_dict("records")
    ]


def _verdict(result: dict[str, Any]) -> str:
    unit, level = result["rul_unit"], f"{100 * result['threshold']:.3g}%"
    early = f", typically {result['warning_time']:.3g} {unit} ahead" if result["caught"] else ""
    cost, top = result["cost"], result["at_the_top"]
    policy = "Following the plan" if cost["policy"] == "plan" else "Servicing at each alarm"
    sentences = [
        saving_in_words(policy, cost),
        f"On average, {catches_in_words(result['catches'], result['horizon'], unit)}"
        if result["catches"]
        else "",
        f"Alarms at a risk of {level} within {result['horizon']:g} {unit} caught {result['caught']:,} of "
        f"{result['failures']:,} failures{early}, with {result['false_alarms']:,} false alarms.",
        "The riskiest rows were given {predicted_risk:.1%}, and {observed_risk:.1%} failed.".format(**top)
        if math.isfinite(top["observed_risk"])
        else "",
    ]
    suggested = result["suggested"]
    if not suggested:
        sentences.append(
            "There are too few failures to choose a threshold on some dates and judge it on others."
        )
    elif math.isinf(suggested["threshold"]):
        sentences.append(
            f"Up to {suggested['chosen_on'][1]}, no threshold cost less than running to failure."
        )
    else:
        sentences += [
            f"Up to {suggested['chosen_on'][1]}, a threshold of {100 * suggested['threshold']:.3g}% cost least.",
            saving_in_words("On the dates after that it", suggested),
            "So that threshold did not hold up."
            if any(saving["share"] < 0 for saving in suggested["saving"].values())
            else "",
        ]
    return " ".join(filter(None, [*sentences, result["drift"]["text"]]))
