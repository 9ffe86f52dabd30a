"""A plan that was written earlier, set beside a night's rows."""

from __future__ import annotations

import os

import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.sheets import read_sheet
from rulray.core.storage import Location
from rulray.scoring.table import key_columns

PLAN_COLUMNS = ("unit", "action", "period", "service_in")
PLANNED = ["action", "urgent", "service_in", "service_date", "service_at_age", "age"]


def read_plan(source: pd.DataFrame | str | os.PathLike[str]) -> pd.DataFrame:
    name = "The frame" if isinstance(source, pd.DataFrame) else str(Location(source))
    try:
        given = pd.DataFrame(source) if isinstance(source, pd.DataFrame) else read_sheet(Location(source))
        plan = given[[*key_columns(given), "action", "service_in"]].join(
            given.reindex(columns=PLANNED[1:]).drop(columns="service_in")
        )
        plan = plan.assign(
            **{name: pd.to_numeric(plan[name]) for name in ("service_in", "service_at_age", "age")},
            urgent=plan.urgent.astype("str").str.casefold() == "true",
            service_date=pd.to_datetime(plan.service_date, format="ISO8601"),
        )
    except (KeyError, ValueError) as error:
        raise RulrayError(
            f"{name} is not a plan as `rulray plan` wrote it. Give that file, unchanged."
        ) from error
    plan.attrs["name"] = name
    return plan.drop_duplicates(key_columns(plan))


def planned_for(rows: pd.DataFrame, plan: pd.DataFrame) -> pd.DataFrame:
    """PLANNED for each of `rows`, and `due_in`: the time from their night to the service, unless that has been done."""
    keys = key_columns(rows)
    found = (
        rows[keys].merge(plan, "left", on=keys).set_index(rows.index) if keys == key_columns(plan) else None
    )
    if found is None or found.action.isna().all():
        raise RulrayError(f"{plan.attrs['name']} names no unit of this fleet. Give this fleet's plan.")
    open_ = (found.action == "service") & ~(rows.age < found.age - 1e-3)
    due = (
        (found.service_at_age - rows.age - rows.silent_for.fillna(0))
        .round(3)
        .clip(lower=0)
        .fillna(found.service_in)
    )
    return found[PLANNED].assign(service_at_age=found.service_at_age.where(open_), due_in=due.where(open_))
