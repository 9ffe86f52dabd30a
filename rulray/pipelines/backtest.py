"""Replaying the calendar: on each date, a model trained on what was known by then scores the running units."""

from __future__ import annotations

import datetime as dt
import logging
import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from rulray.core.commit import UNFINISHED, commit
from rulray.core.errors import RulrayError, some
from rulray.core.outputs import claim_folder
from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.decisions.costs import Costs
from rulray.decisions.followup import follow_up
from rulray.decisions.track_record import AlarmRule, judged
from rulray.engine.cluster import ON_RAY_FROM, connect
from rulray.engine.resources import require_shared
from rulray.engine.tasks import run_each
from rulray.fleet.clock import DAY, Clock, Night
from rulray.fleet.source import Fleet
from rulray.models.model import TrainedModel
from rulray.pipelines import hindsight
from rulray.pipelines.audit import Period, read_history
from rulray.pipelines.publishing import changes_in
from rulray.pipelines.recipe import Recipe, Tasks, work_folder
from rulray.pipelines.score import Scorer, score
from rulray.pipelines.side_by_side import SIDE_BY_SIDE_FROM, TrainingRun, reading_of, train_each
from rulray.reports.backtest import backtest_page
from rulray.reports.page import claim as claim_page
from rulray.scoring import table as tables
from rulray.scoring.history import date_of, is_running
from rulray.scoring.latest import ScoringOptions
from rulray.scoring.stale import stale_after

PAGE = "backtest.html"
HORIZONS_A_MODEL = (
    3  # by default. It must not depend on --to, or later dates would change earlier predictions
)
MOST_DATES = 1000
FEWEST_READINGS = 30  # of some life, to know its normal behaviour
DATES_AT_ONCE = 32  # whose rows are held in memory
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calendar:
    """The dates to replay. `every` and `retrain_every` are in the unit of RUL, or in days where time is a counter."""

    start: dt.date
    end: dt.date
    every: float
    retrain_every: float | None

    def __post_init__(self) -> None:
        Period(self.start, self.end)
        for flag, length in (("--every", self.every), ("--retrain-every", self.retrain_every)):
            if length is not None and not 0 < length < math.inf:
                raise RulrayError(f"{flag} is {length:g}. Give a length above 0.")

    def dates(self, clock: Clock) -> list[dt.date]:
        days = _days(self.every, clock)
        if days < 1:
            raise RulrayError(
                f"--every {self.every:g} {clock.unit_name} is less than a day, and a table has one night a date. "
                f"Give {self.every / days:g} or more."
            )
        count = int(((self.end - self.start).days + 1 - 1e-6) / days) + 1
        if count > MOST_DATES:
            raise RulrayError(
                f"That is {count:,} dates, and the limit is {MOST_DATES:,}. Give a larger --every."
            )
        return [self.start + dt.timedelta(days=int(n * days + 1e-9)) for n in range(count)]


def _days(length: float, clock: Clock) -> float:
    return length * clock.unit / DAY if clock.has_dates else length


def claim(output: Location) -> None:
    """Refuse an output that holds something else.

    A backtest replaces all nights of its table, so these must all be a backtest's.
    """
    claim_folder(output, "a backtest", rf"{PAGE}|table/.*")
    claim_page(output / PAGE)
    tables.claim(output / "table")
    for date in [] if (output / "table" / UNFINISHED).exists() else tables.nights(output / "table"):
        if "backtest" not in tables.open_night(output / "table", date)[1]:
            raise RulrayError(
                f"{output}/table has a night that was really published, {date}. Choose another location."
            )


@dataclass(frozen=True)
class Backtest:
    fleet: Fleet
    calendar: Calendar
    alarm: AlarmRule
    config: TrainConfig
    device: str

    def write(self, output: Location, costs: Costs, work: Location) -> dict[str, Any]:
        """Run the backtest, write its table and its page, and return its figures.

        After an interruption, the same call goes on from the trainings' checkpoints.
        """
        began, fleet, table = time.monotonic(), self.fleet, output / "table"
        dates = self.calendar.dates(fleet.imported.clock)
        require_shared(reads=[fleet.files[0].location])
        with reading_of(fleet):
            hindsight.check_dated(fleet)
            endings, sightings = hindsight.ends_of_lives(fleet)
        dates, past_the_end = _within_log(dates, sightings, fleet.imported.clock)
        with work_folder(work, "backtest", fleet.fingerprint, self.config.identity) as folder:
            with reading_of(fleet):
                trainings, refused = self._plan(dates, folder, _first_failure(endings, fleet.imported.clock))
            log.info(f"Training on what was known by {some(trainings, 12)}.")
            with connect(needed=len(trainings) > 1 and (self.config.steps or math.inf) >= SIDE_BY_SIDE_FROM):
                # The later ones take longest, so they start first.
                models = dict(zip(reversed(trainings), train_each([*trainings.values()][::-1], self.device)))
                with commit(table, ".*") as pending:  # an earlier backtest stays until this one is whole
                    idle = self._publish(
                        pending.draft, [date for date in dates if date >= min(models)], models
                    )
                    if not tables.nights(pending.draft):
                        raise RulrayError(
                            f"{fleet.name}: no unit was running on any date that has a model. Check --from and --to."
                        )
                    (output / PAGE).remove()
                    pending.publish({})

        skipped = {date: reason for date, reason in refused.items() if date < min(models)}
        skipped |= dict.fromkeys([*idle, *past_the_end], "no unit was running")
        follow = partial(follow_up, endings=endings, horizon=self.alarm.horizon, sightings=sightings)
        result = judged(read_history(table, Period(), costs)[0], follow, self.alarm, costs) | {
            "table": str(table),
            "page": str(output / PAGE),
            "models": [_describe(date, models[date]) for date in trainings],
            "skipped": skipped,
            "not_retrained": {date: reason for date, reason in refused.items() if date > min(models)},
        }
        (output / PAGE).write_bytes(backtest_page(f"Backtest of {Location(fleet.name).name}", result))
        return result | {"seconds": round(time.monotonic() - began, 1)}

    def _plan(
        self, dates: list[dt.date], folder: Location, first_failure: dt.date
    ) -> tuple[dict[dt.date, TrainingRun], dict[dt.date, str]]:
        """The trainings, and why none was possible on the other dates on which one was due."""
        length = self.calendar.retrain_every or HORIZONS_A_MODEL * self.alarm.horizon
        trainings: dict[dt.date, TrainingRun] = {}
        refused, days = {}, int(_days(length, self.fleet.imported.clock) + 1e-9)
        for date in dates:
            due = not trainings or (date - max(trainings)).days >= days
            # The first failure is worth a model at once.
            if not due and (date < first_failure or _failures(trainings[max(trainings)].tasks)):
                continue
            try:
                trainings[date] = self._training(date, folder, due)
            except RulrayError as error:
                refused[date] = (
                    str(error).replace(self.fleet.name, "the fleet", 1).partition(". ")[0].rstrip(".")
                )
        if not trainings:
            date, reason = refused.popitem()
            folder.parent.remove()
            raise RulrayError(
                f"{self.fleet.name}: no model can be trained on any of these dates. By {date}, {reason}. "
                "Check --to and --horizon."
            )
        return trainings, refused

    def _training(self, date: dt.date, folder: Location, due: bool) -> TrainingRun:
        past = hindsight.as_of(self.fleet, date)
        recipe = Recipe(past, *hindsight.settled_then(past), folder)
        tasks = recipe.tasks(self.config)
        task = max(tasks.values(), key=lambda task: task.failures)
        if not task.failures and not (due and task.lives.readings.max() >= FEWEST_READINGS):
            raise RulrayError("there were no failures to learn from")
        if task.failures and task.cap < self.alarm.horizon:
            raise RulrayError(f"a model would see only {task.cap:.4g} {recipe.clock.unit_name} ahead")
        return TrainingRun(recipe, str(date), recipe.with_examples(str(date), tasks))

    def _publish(
        self, table: Location, dates: list[dt.date], models: dict[dt.date, TrainedModel]
    ) -> list[dt.date]:
        """Returns the dates on which no unit was running."""
        idle, score_on = [], partial(self._score, models)
        for first in range(0, len(dates), DATES_AT_ONCE):
            part = dates[first : first + DATES_AT_ONCE]
            # A large fleet spreads over the cluster by itself.
            nights = run_each(score_on, part) if self.fleet.work < ON_RAY_FROM else map(score_on, part)
            for date, (rows, run) in zip(part, nights):
                if not (running := is_running(rows.to_pandas()).to_numpy()).any():
                    idle.append(date)
                    continue
                changes, files = changes_in(table, date, rows, self.alarm)
                more = {"changes": changes, "not_running": int((~running).sum())}
                tables.publish(table, date, rows.filter(running), run | more, files)
        return idle

    def _score(self, models: dict[dt.date, TrainedModel], date: dt.date) -> tuple[pa.Table, dict[str, Any]]:
        trained = max(day for day in models if day <= date)
        rows, run, _ = score(
            Scorer(models[trained], ScoringOptions(self.alarm.horizon), unread=False),
            hindsight.as_of(self.fleet, date),
        )
        return rows, run | {"backtest": {"trained_on": str(trained)}}


def _failures(tasks: Tasks) -> int:
    return sum(task.failures for task in tasks.values())


def _first_failure(endings: pd.DataFrame, clock: Clock) -> dt.date:
    """The earliest date on which the first failure can have been."""
    if not endings.failed.any():
        return dt.date.max
    return date_of(endings.time[endings.failed].min() / DAY - 1) if clock.has_dates else dt.date.min


def _within_log(
    dates: list[dt.date], sightings: pd.DataFrame, clock: Clock
) -> tuple[list[dt.date], list[dt.date]]:
    """The dates on which a unit may be running, and those after: a model would have nothing to score there."""
    last = sightings.time.max() / DAY + stale_after(clock) if clock.has_dates else math.inf
    count = sum(Night(date).day <= last for date in dates)
    if not count:
        raise RulrayError(
            f"The fleet's readings end on {clock.show(sightings.time.max())}. Give an earlier --from."
        )
    return dates[:count], dates[count:]


def _describe(date: dt.date, model: TrainedModel) -> dict[str, Any]:
    facts = {name: model.training[name] for name in ("units", "failures")}
    return {"date": str(date), "id": model.id, **facts, "sensors": list(model.columns.sensors)}
