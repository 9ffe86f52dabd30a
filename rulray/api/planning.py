"""plan, demand and lifetimes. A `table` is a RUL table's folder, or the frame that `score` returned."""

from __future__ import annotations

import datetime as dt
import os
from typing import Any

import numpy as np
import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.plain import plain
from rulray.core.sheets import claim_sheet, write_sheet
from rulray.core.storage import Location
from rulray.decisions import demand as demands
from rulray.decisions.costs import Costs
from rulray.decisions.plan import Workshop, plan_night, summary_of
from rulray.decisions.saved_plan import PLAN_COLUMNS, planned_for, read_plan
from rulray.pipelines.opening import Data, Day, Place, as_date, layout_from
from rulray.scoring.table import key_columns, read_night, today


def plan(
    table: Data, output: Place | None = None, *, failure_cost: float = 10.0, service_cost: float = 1.0,
    visit_cost: float | None = None, lead_time: float = 0.0, capacity: int | None = None,
    period: float | None = None, horizon: float | None = None, life: float | None = None, date: Day = None,
    keep: Data | None = None,
) -> pd.DataFrame:  # fmt: skip
    """The schedule with the lowest expected cost, most urgent first. `attrs["run"]` is its summary.

    >>> planned = rulray.plan(rulray.score(model, today), capacity=1, period=10)
    >>> planned.query("action == 'service'").period.is_unique
    True
    """
    costs = Costs(failure_cost, service_cost, lead_time)
    if not 0 <= (visit_cost or 0) <= service_cost:
        raise RulrayError(f"--visit-cost is a part of a service's cost. Give 0 to {service_cost:g}.")
    if output:
        claim_sheet(Location(output), "a plan", PLAN_COLUMNS)
    rows, record = _night(table, date)
    if lead_time >= (cap := rows.cap.max()):
        raise RulrayError(
            f"The table sees only {cap:g} {rows.rul_unit.iloc[0]} ahead, less than the lead time. "
            "Train with a larger --cap."
        )
    workshop = Workshop.for_night(rows, record, capacity, period, horizon)
    rows = rows if keep is None else rows.assign(promised=planned_for(rows, read_plan(keep)).service_at_age)
    planned = plan_night(rows, record, costs, workshop, life, visit_cost)
    summary = summary_of(planned, rows, record, costs, workshop)
    return _written(planned.round(dict.fromkeys(planned.select_dtypes(float), 4)), output, summary)


def demand(
    table: Data, output: Place | None = None, *, horizon: float, period: float | None = None,
    plan: Data | None = None, service_level: float = 0.95, failure_cost: float = 10.0, service_cost: float = 1.0,
    date: Day = None,
) -> pd.DataFrame:  # fmt: skip
    """Failures, services, cost and spares for each period and part. `attrs["run"]` has their totals.

    >>> needed = rulray.demand(rulray.score(model, today), horizon=90, period=30)
    >>> needed.period.tolist(), bool((needed.stock >= needed.failures).all())
    ([1, 2, 3], True)
    """
    costs, periods = (
        Costs(failure_cost, service_cost),
        demands.Periods(horizon, horizon if period is None else period),
    )
    if output:
        claim_sheet(Location(output), "a forecast of demand", ("period", "failures", "stock"))
    rows, record = _night(table, date)
    due = np.nan if plan is None else planned_for(rows, read_plan(plan)).due_in
    each, totals = demands.demand(rows.assign(service_in=due), record, periods, costs, service_level)
    left_out = rows[~demands.counted(rows)][key_columns(rows)]
    summary = {
        "date": record["date"],
        "rul_unit": rows.rul_unit.iloc[0],
        "counted": len(rows) - len(left_out),
    }
    summary |= {"left_out": list(map(" ".join, left_out.to_numpy())), "totals": totals.to_dict("records")}
    return _written(each.round(4), output, summary)


def lifetimes(
    source: Data, *, units: Data | None = None, date: Day = None, page: Place | None = None,
    failure_cost: float = 10.0, service_cost: float = 1.0, address: str | None = None, **options: Any,
) -> dict[str, Any]:  # fmt: skip
    """How long each part lasts, and when to replace it: from a fleet, work orders, or a row for each life.

    >>> lives = pd.DataFrame({"days": [310, 350, 370, 400, 440, 450], "failed": [1, 1, 1, 1, 0, 1]})
    >>> rulray.lifetimes(lives)["weibull"]["pattern"]
    'wear'
    """
    from rulray.pipelines.lifetimes import studied
    from rulray.reports.page import claim, render

    costs = Costs(failure_cost, service_cost)
    if page:
        claim(Location(page))
    found = plain(studied(source, units, as_date(date), layout_from(options), costs, address))
    if page:
        name = "the frame" if isinstance(source, pd.DataFrame) else Location(source).name
        Location(page).write_bytes(render("lifetimes.js", f"Lifetimes in {name}", found))
    parts = found.pop("parts")
    return dict(found | (parts[""] if list(parts) == [""] else {"components": parts}))


def _night(table: Data, date: Day) -> tuple[pd.DataFrame, dict[str, Any]]:
    if isinstance(table, str | os.PathLike):
        return read_night(Location(table), as_date(date))
    if "rul_b50" not in table or table.empty or table.duplicated(key_columns(table)).any():
        raise RulrayError(
            "The frame is not one night of a RUL table. Give the one that `rulray.score` returned."
        )
    rows = pd.DataFrame(table).reset_index(drop=True)
    night: dt.date = as_date(date) or today()
    return rows, {"date": str(night)} | table.attrs.get("run", {})


def _written(frame: pd.DataFrame, output: Place | None, summary: dict[str, Any]) -> pd.DataFrame:
    if output:
        write_sheet(Location(output), frame)
    frame.attrs["run"] = summary
    return frame
