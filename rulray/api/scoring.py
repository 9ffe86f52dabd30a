"""score, nightly and evaluate. `readings` is an imported fleet, files of readings or a data frame."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from rulray.api.model import Model, load_model, own_random_state
from rulray.core.errors import RulrayError, some
from rulray.core.sheets import claim_sheet, is_sheet, write_sheet
from rulray.core.storage import Location
from rulray.decisions.track_record import check_threshold
from rulray.engine.cluster import ON_RAY_FROM, connect, off_ray
from rulray.engine.resources import scoring_gpus
from rulray.fleet.clock import Night
from rulray.fleet.source import Fleet
from rulray.pipelines import nightly as nights
from rulray.pipelines import score as scoring
from rulray.pipelines.importing import names_in, with_limits
from rulray.pipelines.opening import Data, Day, Limits, Place, as_date, open_readings, scratch_folder
from rulray.pipelines.publishing import publish
from rulray.pipelines.score import last_night
from rulray.readers.events import Orders
from rulray.scoring import table as tables
from rulray.scoring.latest import ScoringOptions
from rulray.scoring.requirements import require_records
from rulray.scoring.scales import usual_horizon


def score(
    model: Model | Place, readings: Data, table: Place | None = None, *, events: Orders | None = None,
    date: Day = None, horizon: float | None = None, explain: bool = False, stale_after: float | None = None,
    threshold: float | None = None, address: str | None = None, device: str = "auto",
    units: Data | None = None, alarms: Data | None = None, limit: Limits = None, return_rows: bool = True,
) -> pd.DataFrame:  # fmt: skip
    """A row for each unit, also written to `table` if that is given: a folder of nights, or a file such as
    `rul.xlsx`. `attrs["run"]` is the record of the run.

    Without `return_rows` the frame is empty but for that record, and the table need not fit into memory.

    >>> rows = rulray.score(model, today, "table", horizon=30)
    >>> len(rows), rows.attrs["run"]["rul_unit"]
    (10, 'cycles')
    """
    loaded, day = load_model(model), as_date(date)
    loaded.check_horizon(horizon)
    options = ScoringOptions(horizon, explain, stale_after, check_threshold(threshold))
    night = day or tables.today()
    sheet = Location(table) if table and is_sheet(Location(table)) else None
    if sheet:
        claim_sheet(sheet, "a night's rows", tables.COLUMNS)
    with opened(
        loaded, readings, events, day, address, None if sheet else table, units, alarms, limit
    ) as fleet:
        before = last_night(Location(table), night, loaded, options) if table and not sheet else None
        scorer = scoring.Scorer(loaded, options, scoring_gpus(device), last_night=before)
        rows, run, shares = scoring.score(scorer, fleet)
    if sheet:
        write_sheet(sheet, rows.to_pandas())
    if table and not sheet:
        run = publish(Location(table), night, rows, run, threshold, shares=shares)
    else:
        run |= tables.summary(night, rows)
    return _frame(rows, run, return_rows)


def nightly(
    model: Model | Place, readings: Place, table: Place, *, events: Orders | None = None, date: Day = None,
    horizon: float | None = None, explain: bool = False, stale_after: float | None = None,
    threshold: float | None = None, address: str | None = None, device: str = "auto",
    units: Data | None = None, alarms: Data | None = None, limit: Limits = None, return_rows: bool = True,
) -> pd.DataFrame:  # fmt: skip
    """As `score` for today or `date`, reading only the files that are new since the last night.

    >>> rulray.nightly(model, fleet, "table", date="2026-03-04").attrs["run"]["date"]
    '2026-03-04'
    """
    loaded = load_model(model)
    loaded.check_horizon(horizon)
    options = ScoringOptions(horizon, explain, stale_after, check_threshold(threshold))
    with opened(
        loaded, readings, events, as_date(date), address, table, units, alarms, limit, whole=False
    ) as fleet:
        scorer = scoring.Scorer(loaded, options, scoring_gpus(device))
        return _frame(*nights.nightly(scorer, fleet, Location(table)), return_rows)


def evaluate(
    model: Model | Place, readings: Data, events: Orders | None = None, run_to_failure: bool = False, *,
    truth: Data | None = None, folds: int | None = None, horizon: float | None = None, failure_cost: float = 10.0,
    service_cost: float = 1.0, lead_time: float = 0.0, work: Place | None = None, address: str | None = None,
    units: Data | None = None, alarms: Data | None = None, limit: Limits = None, device: str = "auto",
) -> dict[str, Any]:  # fmt: skip
    """The figures of `rulray evaluate --json`. On the model's own training fleet, this cross-validates.

    >>> rulray.evaluate(model, history, run_to_failure=True)["units"]
    20
    """
    from rulray.decisions.costs import Costs
    from rulray.decisions.predictions import Criteria
    from rulray.pipelines.evaluate import evaluate  # scoring needs none of training

    if truth is not None and folds:
        raise RulrayError("--truth measures this model, and --folds trains new ones. Give one of them.")
    loaded = load_model(model)
    loaded.check_horizon(horizon)
    criteria = Criteria(horizon or usual_horizon(loaded), Costs(failure_cost, service_cost, lead_time))
    beside = Location(loaded.location).parent.url if loaded.location else None
    with (
        opened(loaded, readings, events, None, address, None, units, alarms, limit) as fleet,
        scratch_folder(work or beside) as scratch,
    ):
        fleet = replace(fleet, night=None)
        fleet = replace(fleet, run_to_failure=True) if run_to_failure else fleet
        return evaluate(loaded, fleet, truth, folds, criteria, scratch, device)


@contextlib.contextmanager
def opened(
    model: Model, readings: Data, events: Orders | None, date: dt.date | None, address: str | None,
    table: Place | None = None, units: Data | None = None, alarms: Data | None = None, limit: Limits = None,
    whole: bool = True,
) -> Iterator[Fleet]:  # fmt: skip
    """The fleet as of `date` or tonight, with Ray running if it is large and will be read `whole`.

    A frame stays in this process.
    """
    with own_random_state(), scratch_folder(None) as scratch:
        fleet = open_readings(
            readings, events, model.layout.inherited(model.clock.kind), scratch, date, units, alarms
        )
        require_records(model, fleet.units, fleet.alarms)
        fleet = replace(fleet, night=fleet.night or Night.tonight(fleet.layout.timezone))
        if table:
            tables.claim(Location(table))
        large = whole and fleet.work >= ON_RAY_FROM
        with off_ray() if isinstance(readings, pd.DataFrame) else connect(address, large):
            if limit:
                fleet = with_limits(fleet, names_in(limit), model.columns, model.clock)
                if model.limits and set(map(str, fleet.limits)) != set(map(str, model.limits)):
                    raise RulrayError(
                        f"The model was trained to fail {some(map(str, model.limits))}. "
                        "Leave out --limit, or train with it."
                    )
            yield fleet


def _frame(rows: pa.Table, record: dict[str, Any], return_rows: bool) -> pd.DataFrame:
    frame = (rows if return_rows else rows.slice(0, 0)).to_pandas()
    frame.attrs["run"] = record
    return frame
