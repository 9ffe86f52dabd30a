"""backtest, audit, retrain and restore. Each returns what its command prints with `--json`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rulray.api.model import Model, load_model
from rulray.api.scoring import opened
from rulray.api.training import TrainingCall
from rulray.core.errors import RulrayError
from rulray.core.plain import plain
from rulray.core.storage import Location
from rulray.decisions.costs import Costs
from rulray.decisions.track_record import AlarmRule, check_threshold
from rulray.models import earlier
from rulray.models.design import with_defaults
from rulray.pipelines import audit as auditing
from rulray.pipelines import backtest as backtesting
from rulray.pipelines import retrain as retraining
from rulray.pipelines.opening import Data, Day, Limits, Place, as_date
from rulray.readers.events import Orders, read_work_orders


def backtest(
    readings: Data, output: Place, events: Orders | None = None, run_to_failure: bool = False,
    settings: Sequence[str] = (), *, start: Day, end: Day, every: float, horizon: float,
    retrain_every: float | None = None, threshold: float | None = None, failure_cost: float = 10.0,
    service_cost: float = 1.0, lead_time: float = 0.0, **options: Any,
) -> dict[str, Any]:  # fmt: skip
    """Replay the calendar, and write OUTPUT/table and OUTPUT/backtest.html. `options` are those of `train`.

    >>> replay = rulray.backtest(assets, "replay", start="2025-01-01", end="2025-03-01", every=7, horizon=30)
    >>> replay["nights"]
    9
    """
    # Its trainings run side by side, each on one worker.
    call = TrainingCall(
        options | {"run_to_failure": run_to_failure, "settings": settings, "output": output, "workers": 1}
    )
    with_defaults(call.config)
    first, last, costs = as_date(start), as_date(end), Costs(failure_cost, service_cost, lead_time)
    if not (first and last):
        raise RulrayError("A backtest needs its first and last date. Give start and end, such as 2026-03-04.")
    calendar = backtesting.Calendar(first, last, every, retrain_every)
    alarm = AlarmRule(horizon, check_threshold(threshold, costs), threshold is not None)
    with call.imported(readings, events, backtesting.claim, False) as (fleet, work):
        run = backtesting.Backtest(fleet, calendar, alarm, call.config, call.device)
        return dict(plain(run.write(Location(output), costs, work)))


def audit(
    table: Place, events: Orders | None = None, *, start: Day = None, end: Day = None,
    horizon: float | None = None,
    threshold: float | None = None, failure_cost: float = 10.0, service_cost: float = 1.0, lead_time: float = 0.0,
    page: Place | None = None,
) -> dict[str, Any]:  # fmt: skip
    """The figures of `backtest`, for the nights that were published. `events` are the work orders since.

    >>> night = rulray.score(rulray.train(assets), assets, "table", date="2025-01-01", horizon=30)
    >>> rulray.audit("table", orders)["nights"]
    1
    """
    from rulray.reports.backtest import backtest_page
    from rulray.reports.page import claim

    costs = Costs(failure_cost, service_cost, lead_time)
    if page:
        claim(Location(page))
    history, record = auditing.read_history(
        Location(table), auditing.Period(as_date(start), as_date(end)), costs
    )
    published = record.get("changes", {}).get("threshold")
    alarm = AlarmRule(
        auditing.horizon_of(history.rows[history.rows.night == history.rows.night.max()], record)
        if horizon is None
        else horizon,
        check_threshold(published if threshold is None else threshold, costs),
        threshold is not None,
    )
    layout = auditing.layout_of(record).inherited(history.clock.kind)
    orders, name = (None, "") if events is None else read_work_orders(events, layout)
    result = dict(plain(auditing.audit(history, orders, name, alarm, costs)))
    if page:
        Location(page).write_bytes(backtest_page(f"Audit of {Location(table).name}", result))
    return result


def retrain(
    model: Model | Place, readings: Data, events: Orders | None = None, run_to_failure: bool = False, *,
    address: str | None = None, device: str = "auto", units: Data | None = None, alarms: Data | None = None,
    limit: Limits = None,
) -> dict[str, Any]:  # fmt: skip
    """Train a challenger with a saved model's settings, and put it in that model's place if it is better.

    >>> rulray.retrain(rulray.train(assets, output="model"), assets)["promoted"]
    False
    """
    loaded = load_model(model)
    if not loaded.location:
        raise RulrayError("retrain replaces a saved model, and this one is not saved. Call its save() first.")
    folder = Location(loaded.location)
    earlier.claim(folder)
    with opened(loaded, readings, events, None, address, None, units, alarms, limit) as fleet:
        fleet = replace(fleet, night=None, run_to_failure=run_to_failure or fleet.run_to_failure)
        if fleet.manifest is None and fleet.events is None and not (run_to_failure or limit):
            raise fleet.not_imported()
        return dict(plain(retraining.retrain(loaded, folder, fleet, device)))


def restore(model: Place, id: str | None = None) -> dict[str, Any]:
    """Put back a model that `retrain` replaced: the one with this id, or else the latest.

    >>> rulray.restore(model.save("model").location)
    Traceback (most recent call last):
    rulray.core.errors.RulrayError: ...
    """
    return earlier.restore(Location(model), id)
