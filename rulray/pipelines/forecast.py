"""One series, or a sensor of every unit, to a forecast, its checks and the time to a limit."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.engine.cluster import ON_RAY_FROM, connect, off_ray
from rulray.engine.resources import uses_gpu
from rulray.engine.tasks import run_each
from rulray.fleet.source import Fleet
from rulray.forecasting import chronos, output, saved, summary
from rulray.forecasting.crossing import Threshold, rul_rows
from rulray.forecasting.diagnosis import diagnose
from rulray.forecasting.grid import filled
from rulray.forecasting.inputs import ForecastInput, open_input
from rulray.forecasting.outlook import ForecastRequest
from rulray.forecasting.settings import NETWORKS, ForecastSettings
from rulray.forecasting.units import UnitSeries, forecast_alone, forecast_units
from rulray.pipelines.lives import map_lives, survey_fleet
from rulray.pipelines.publishing import publish
from rulray.scoring import table as rul_table
from rulray.training.normal import at_usual_settings

TASKS = 256  # fits differ in length, so many small tasks keep the workers evenly busy
# The units that a method has done before Ray would have started; for the others, one.
QUICK_UNITS = dict.fromkeys(("smoothers", "naive", "seasonal-naive", "moving-average", "wear"), 1000) | {
    "chronos": 5000
}


@dataclass(frozen=True)
class ForecastJob:
    """Each field is the flag of the same name."""

    out: str | None
    settings: ForecastSettings
    date: dt.date | None = None
    sensor: str | None = None
    only: str | None = None
    at_usual: tuple[str, ...] = ()  # the flag --settings
    resample: str | None = None
    backtest: bool = False
    holdout: bool = False
    diagnose: bool = False
    plot: str | None = None
    threshold: float | None = None
    direction: str | None = None
    table: str | None = None
    save: str | None = None
    base: str | None = None
    unfreeze: bool = False
    keep_head: bool = False
    address: str | None = None
    device: str = "auto"

    @property
    def table_location(self) -> Location | None:
        if self.table or not self.out:
            return Location(self.table) if self.table else None
        out = Location(self.out)
        return out.parent / f"{out.name[: -len(out.suffix) or None]}-rul"


def forecast(
    fleet: Fleet, job: ForecastJob, say: Callable[[str], None]
) -> tuple[pd.DataFrame, summary.Summary]:
    request = _request(job)
    limit = None if job.threshold is None else Threshold(job.threshold, job.direction)
    _claim_outputs(job)
    given = open_input(fleet, job.sensor, job.resample, job.only, job.at_usual)
    if job.at_usual:
        sample = survey_fleet(given.source, given.columns, given.extraction.clock).sample
        given = replace(
            given, extraction=replace(given.extraction, at_usual=at_usual_settings(sample, given.columns))
        )
    for note in given.notes:
        say(note)
    units = sorted(_outlooks(job, given, request, say), key=lambda unit: (len(unit.unit), unit.unit))
    sensor, outlooks = given.extraction.sensor, [unit.outlook for unit in units if unit.outlook]
    if not outlooks:
        raise RulrayError(
            f"{given.source.name}: no unit could be forecast. {units[0].unit}: {units[0].detail}"
        )

    frame, first = output.forecast_frame(units), outlooks[0]
    parts = [summary.units_summary(units, sensor, frame), summary.error_summary(outlooks)]
    diagnosis = diagnose(filled(first.history), first.season) if job.diagnose else None
    if diagnosis:
        parts.append(summary.diagnosis_summary(diagnosis))
    if limit:
        parts.append(_publish(job, units, given, limit.facing(units)))
    written = {"out": Location(job.out)} if job.out else {}
    if job.out:
        output.write_forecast(written["out"], frame)
    if job.save and first.path.network:
        written["network"] = Location(job.save)
        first.path.network.save(written["network"])
    if job.plot:
        from rulray.forecasting.plot import write_plot  # matplotlib is slow to load

        written["plot"] = Location(job.plot)
        write_plot(written["plot"], units, sensor, job.threshold, diagnosis)
    parts.append((dict(written), ["", *(f"Wrote {place}" for place in written.values())]))
    result = {name: value for part, _ in parts for name, value in part.items()}
    return frame, (
        {"sensor": sensor, "units": len(units), **result},
        [line for _, lines in parts for line in lines],
    )


def _request(job: ForecastJob) -> ForecastRequest:
    settings, base, limited = job.settings, None, job.threshold is not None
    if job.base:
        network = saved.SavedNetwork.load(Location(job.base))
        base = saved.BaseNetwork(
            network, freeze=not job.unfreeze, new_head=not (job.keep_head or settings.epochs == 0)
        )
        settings = network.settings(settings)
    settings.refuse_unused()
    overwrites = job.save and job.base and Location(job.save).resolved == Location(job.base).resolved
    for wrong, message in (
        (not base and (job.unfreeze or job.keep_head), "--unfreeze and --keep-head need --base."),
        (job.save and settings.method not in NETWORKS, "--save needs --method mlp or lstm."),
        (overwrites, "--base is never changed. Give --save another folder."),
        (not limited and (job.table or job.direction), "--table and --direction need --threshold."),
        (limited and job.holdout, "--threshold looks ahead from the last reading. Drop --holdout."),
        (not math.isfinite(job.threshold or 0), "--threshold takes a finite number."),
    ):
        if wrong:
            raise RulrayError(message)
    return ForecastRequest(settings.towards_limit() if limited else settings, base, job.backtest, job.holdout)


def _claim_outputs(job: ForecastJob) -> None:
    """Refuse outputs that hold something else, before any time is spent."""
    claims: list[tuple[Location, Callable[[Location], None]]] = (
        [(Location(job.out), output.claim)] if job.out else []
    )
    if job.plot:
        from rulray.forecasting import plot

        claims.append((Location(job.plot), plot.claim))
    if job.save:
        claims.append((Location(job.save), saved.claim))
    if job.threshold is not None and job.table_location:
        claims.append((job.table_location, rul_table.claim))
    for place, claim in claims:
        if sum(f"{other}/".startswith(f"{place}/") for other, _ in claims) > 1:
            raise RulrayError(f"{place} would hold two of the outputs. Give each its own location.")
        claim(place)


def _outlooks(
    job: ForecastJob, given: ForecastInput, request: ForecastRequest, say: Callable[[str], None]
) -> list[UnitSeries]:
    """Every unit with its outlook. Ray starts only for large files, or for several slow fits."""
    with ExitStack() as stack:
        if given.source.size <= ON_RAY_FROM:
            units = given.extraction(given.lives())
        else:
            stack.enter_context(connect(job.address))
            batches = map_lives(given.source, given.columns, given.extraction.clock, given.extraction)
            units = [unit for batch in batches for unit in batch]
        if not units:
            problem = f"no unit {job.only}. Check --only" if job.only else "no readings by then. Check --date"
            raise RulrayError(f"{given.source.name} has {problem}.")
        if len(units) > 1 and (job.save or job.diagnose):
            raise RulrayError(
                f"--save and --diagnose take one series, and there are {len(units):,}. Choose with --only."
            )
        pretrained, gpu = request.settings.method == "chronos", False
        quick = len(units) <= min(QUICK_UNITS.get(method, 1) for method in request.settings.methods)
        stack.enter_context(off_ray() if len(units) == 1 else connect(job.address, needed=not quick))
        if pretrained and (gpu := uses_gpu(job.device)):
            request = replace(request, settings=replace(request.settings, device="cuda"))
        if len(units) == 1:
            return [forecast_alone(request, units[0], given.source.name)]
        say(f"Forecasting {given.extraction.sensor} for {len(units):,} units")
        size = max(-(-len(units) // TASKS), chronos.AT_ONCE * pretrained)
        tasks = [units[start : start + size] for start in range(0, len(units), size)]
        return [
            unit for done in run_each(partial(forecast_units, request), tasks, float(gpu)) for unit in done
        ]


def _publish(
    job: ForecastJob, units: list[UnitSeries], given: ForecastInput, limit: Threshold
) -> summary.Summary:
    rows = rul_rows(units, limit, given.extraction.clock, given.source)
    run = {"sensor": given.extraction.sensor, "threshold": limit.value, "direction": limit.direction}
    table, date = job.table_location, job.date or rul_table.today()
    if table:
        publish(table, date, rul_table.complete(rows), {"source": given.source.name, **run})
    result, lines = summary.limit_summary(rows, limit)
    return {**run, "table": table, "date": date, **result}, [
        *lines,
        *([f"The RUL table is {table}"] if table else []),
    ]
