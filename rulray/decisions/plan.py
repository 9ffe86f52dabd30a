"""The service schedule with the lowest expected cost that the workshop has room for."""

from __future__ import annotations

import datetime as dt
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

from rulray.core.errors import RulrayError
from rulray.decisions.costs import Costs, ServiceOptions
from rulray.decisions.survival_curves import SurvivalCurves
from rulray.decisions.visits import join_visits, with_visits
from rulray.fleet.clock import Night
from rulray.models.age import AgeCurve
from rulray.scoring.table import MODES, key_columns
from rulray.scoring.usage import DATES, USE, Usage

URGENT = 1 / 3  # of the horizon: a unit with doubtful data that would be due within this goes first
WORTH_MOVING = 0.05  # of a service: what a new time must save over one that an earlier plan promised
MOST_PERIODS = 400
MOST_OPTIONS = 3_000_000  # pairs of a unit and a period
ACTIONS = ("service", "no_room", "check", "no_estimate", "later", "not_running", "retired")


@dataclass(frozen=True)
class Workshop:
    """How many services can be done, and when.

    Times are in the table's unit of RUL. Work is done at the start of its period.
    """

    capacity: int | None  # services a period; None for no limit
    period: float
    horizon: float  # how far the plan reaches beyond the lead time

    @classmethod
    def for_night(
        cls, rows: pd.DataFrame, record: dict[str, Any], capacity: int | None = None, period: float | None = None,
        horizon: float | None = None,
    ) -> Workshop:  # fmt: skip
        """The workshop for a night's table.

        The defaults go by the table's cap, or where none was chosen, by 0.6 of a typical life.
        """
        scale = record.get("time_scale", float(rows.cap.max()))
        horizon = horizon if horizon is not None else scale / 2
        if period is None:
            scale = max(scale, horizon / 2)  # a far horizon gets longer periods
            period = 1 if 20 <= scale <= 200 else float(f"{scale / 100:.1g}")
        if not (0 < period < math.inf and 0 < horizon <= MOST_PERIODS * period):
            raise RulrayError(
                f"The period and the horizon must be above 0, with at most {MOST_PERIODS} periods in it."
            )
        return cls(capacity, period, horizon)


def plan_night(
    rows: pd.DataFrame, record: dict[str, Any], costs: Costs, workshop: Workshop | None = None,
    life: float | None = None, visit_cost: float | None = None,
) -> pd.DataFrame:  # fmt: skip
    """The plan for a night's rows and record. Unused life costs a service for each `life`, if that is given."""
    usual = 2 * float(rows.cap.max())
    fleets = record.get("components", {"": record})
    part = rows.component if "components" in record else pd.Series("", rows.index)
    prices = {
        name: costs.price_of_life(
            None if life else own.get("lifetimes"), life or own.get("typical_life", usual)
        )
        for name, own in fleets.items()
    }
    workshop = workshop or Workshop.for_night(rows, record)
    visit_cost = costs.service / 2 if visit_cost is None else visit_cost
    plan = make_plan(
        rows, costs, workshop, part.map(prices), visit_cost, part.map(fixed_intervals(record, costs))
    )
    return with_dates(plan, rows, dt.date.fromisoformat(record["date"])) if "date" in record else plan


def summary_of(
    plan: pd.DataFrame, rows: pd.DataFrame, record: dict[str, Any], costs: Costs, workshop: Workshop
) -> dict[str, Any]:
    named = plan.unit + " " + plan.component if "component" in plan else plan.unit
    units, intervals = (
        {action: named[plan.action == action].tolist() for action in ACTIONS},
        fixed_intervals(record, costs),
    )
    counts = {"services": len(units.pop("service")), "later": len(units.pop("later"))}
    return {
        "date": record["date"],
        "reach": costs.lead_time + workshop.horizon,
        **counts,
        **({"visits": plan.visit.nunique()} if "visit" in plan else {}),
        **units,
        "too_late": named[(plan.action == "service") & (plan.failure_risk > 0.5)].tolist(),
        "urgent": named[plan.urgent].tolist(),
        "saving": float(plan.saving.sum()),
        "saving_over_interval": float(plan.saving_over_interval.sum()) if intervals else None,
        "intervals": {part: age for part, age in intervals.items() if age < math.inf},
        "rests_on": plan.rests_on.dropna().unique().tolist(),
        "only_health": bool(rows["rank"].notna().any() and rows.rul.isna().all()),
    }


def fixed_intervals(record: dict[str, Any], costs: Costs) -> dict[str, float]:
    """By part, the best age for servicing every unit, where a night's record knows the fleet's lives."""
    return {
        name: costs.best_interval(AgeCurve.from_record(own["lifetimes"]))[0]
        for name, own in record.get("components", {"": record}).items()
        if own.get("lifetimes")
    }


def make_plan(
    rows: pd.DataFrame, costs: Costs, workshop: Workshop, price: float | pd.Series, visit_cost: float = 0.0,
    interval: float | pd.Series = np.nan,
) -> pd.DataFrame:  # fmt: skip
    """A row for every row of a RUL table, most urgent first. `price` is that of unused life, or each row's.

    `visit_cost` is the part of a service's cost that is paid once for all parts of a machine. The plan is
    compared with servicing at the age `interval`.
    """
    action = _unplanned(rows)
    known = rows[action.isin(["", "check"])]
    trusted, silent = action[known.index].eq("").to_numpy(), known.silent_for.fillna(0).to_numpy()[:, None]
    # The last is the first time beyond the plan: what a unit that is left out has to wait for.
    times = costs.lead_time + workshop.period * np.arange(math.ceil(workshop.horizon / workshop.period) + 1)
    prices = pd.Series(price, rows.index)[known.index].to_numpy()[:, None]
    options = ServiceOptions.weigh(SurvivalCurves.of(known), silent + times, costs, prices)
    gain = np.where(trusted[:, None], options.gain, 0)
    now = known.get("age", np.nan) + known.silent_for.fillna(0)
    if "promised" in known:
        promised = np.maximum(np.round(((known.promised - now).to_numpy() - times[0]) / workshop.period), 0)
        gain += (
            WORTH_MOVING
            * costs.service
            * (trusted[:, None] & (promised[:, None] == np.arange(gain.shape[1])))
        )
    period = _assign(gain, workshop.capacity)
    keys = key_columns(rows)
    if by_part := "component" in keys:
        allowed = np.where(trusted[:, None], gain, -np.inf)
        period = join_visits(known.unit.to_numpy(), period, allowed, visit_cost, workshop.capacity)
    served, unit = period >= 0, np.arange(len(period))
    chance, cost = options.chance[unit, period], options.cost[unit, period]
    wait = (interval - rows.get("age", np.nan) - rows.silent_for.fillna(0))[known.index].to_numpy(float)
    by_interval = options.cost[unit, np.maximum(np.searchsorted(times, wait, "right") - 1, 0)] - cost
    # A unit that has long been silent may as well have been taken out.
    soon = options.gain[:, : math.ceil(URGENT * len(times))].max(1)
    urgent = (
        ~trusted & (soon > 0) & (soon >= options.gain.max(1)) & (silent[:, 0] <= URGENT * workshop.horizon)
    )
    if by_part:  # the parts of a visit share its cost
        together = known.assign(at=period).groupby(["unit", "at"]).unit.transform("size").to_numpy()
        cost = cost - served * visit_cost * (1 - 1 / together)
    # The model knows of no failure beyond its cap, which is no comfort if the unit has been silent that long.
    unseen = (
        ~trusted & (silent[:, 0] + times[-1] > known.cap.to_numpy()) & (silent[:, 0] > 0) & (chance < 0.5)
    )
    decided = {
        "action": np.select([~trusted, served, gain.max(1) > 0], ["check", "service", "no_room"], "later"),
        "period": pd.array(np.where(served, period + 1, None), "Int64"),
        "service_in": np.where(served, times[period], np.nan),
        "service_at_age": now.to_numpy() + np.where(served, times[period], np.nan),
        "failure_risk": np.where(unseen, np.nan, chance),
        "expected_cost": np.where(trusted, cost, np.nan),
        "saving": np.where(trusted, np.maximum(options.cost[:, -1] - cost, 0), np.nan),
        "saving_over_interval": np.where(trusted & ~np.isnan(wait), by_interval, np.nan),
    }
    plan = rows[keys].join(pd.DataFrame(decided, known.index)).fillna({"action": action})
    plan.loc[
        plan.action.isin(["later", "no_estimate"]) & rows.get("alert", pd.Series(False, rows.index)).eq(True),
        "action",
    ] = "check"
    plan["urgent"] = plan.index.isin(known.index[urgent])
    plan = plan.join(rows[["rul", "rul_low", "rul_high", "rul_unit", "status", "silent_for", "detail"]])
    plan = plan.join(rows.filter(["rests_on", *MODES, "alert_reason", "age"]))
    rank = plan.action.map(ACTIONS.index).mask(plan.urgent, -1)
    order = plan.assign(rank=rank, left=plan.rul - plan.silent_for.fillna(0), health=rows.get("health"))
    plan = plan.loc[order.sort_values(["rank", "period", "left", "health"]).index].reset_index(drop=True)
    return (
        with_visits(plan).sort_values("urgent", ascending=False, kind="stable", ignore_index=True)
        if by_part
        else plan
    )


def _unplanned(rows: pd.DataFrame) -> pd.Series:
    """The action of each unit that costs do not decide; empty for the others."""
    # After maintenance a unit should run again, so there it is the silence that needs a look.
    standing = rows.status.str.contains("no_readings") & ~rows.status.str.contains("stale|future_rows")
    actions = {
        "retired": rows.stopped_by == "retired",
        "not_running": (rows.stopped_by == "failure") | standing,
        "no_estimate": rows.rul.isna(),
        "check": rows.status != "ok",
    }
    return pd.Series(np.select(list(actions.values()), list(actions), ""), rows.index)


def _assign(saving: np.ndarray, capacity: int | None) -> np.ndarray:
    """Each unit's period, or -1, for the greatest total of `saving` [units, periods].

    This is a transportation problem, so every corner that the solver can end on is in whole numbers.
    """
    units, periods = saving.shape
    best = np.where(saving.max(1) > 0, saving.argmax(1), -1)
    if capacity is None or np.bincount(best[best >= 0]).max(initial=0) <= capacity:
        return best
    worth = saving > 0
    if 0 < (slots := capacity * periods) < units:
        # No period ever needs a unit beyond its best `slots`: one of those would still be free.
        worth &= np.argsort(np.argsort(-saving, axis=0), axis=0) < slots
    unit, period = np.nonzero(worth)
    if len(unit) > MOST_OPTIONS:
        raise RulrayError(
            f"The plan has {len(unit):,} options, and the limit is {MOST_OPTIONS:,}. Give a longer --period."
        )
    option = np.arange(len(unit))
    uses = sparse.csr_array(
        (np.ones(2 * len(unit)), (np.append(unit, units + period), np.tile(option, 2))),
        (units + periods, len(unit)),
    )
    room = np.append(np.ones(units), np.full(periods, capacity))
    solved = linprog(
        -saving[unit, period] / saving.max() * 1e3, uses, room, bounds=(0, 1), method="highs-ipm"
    )
    if not solved.success:
        raise RulrayError(f"The solver found no plan ({solved.message}). Give a longer --period.")
    chosen = np.full(units, -1)
    chosen[unit[solved.x > 0.5]] = period[solved.x > 0.5]
    return chosen


def with_dates(plan: pd.DataFrame, rows: pd.DataFrame, night: dt.date) -> pd.DataFrame:
    """The plan with each unit's failure dates, and `service_date`: the day in whose running `service_in` is reached."""
    keys = [name for name in ("unit", "component") if name in plan]
    units = plan[keys].merge(rows[[*keys, *DATES, *USE]], "left", on=keys).set_index(plan.index)
    usage = Usage(np.full(len(plan), Night(night).day), np.zeros(len(plan)), units[list(USE)].to_numpy(float))
    day = usage.day_of(plan.service_in.to_numpy(float)[:, None])[:, 0]
    dates = {name: pd.to_datetime(units[name]) for name in DATES}
    return plan.assign(service_date=day.astype("datetime64[D]"), **dates)
