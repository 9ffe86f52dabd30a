"""Everything that one series gives: the choice of method, its forecast, and its errors."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from rulray.core.errors import RulrayError
from rulray.forecasting.backtest import Errors, backtest, measure
from rulray.forecasting.grid import Grid, Series, filled
from rulray.forecasting.methods import run_method
from rulray.forecasting.path import Path, UnfitError, need
from rulray.forecasting.saved import BaseNetwork
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.structure import find_season

AS_SAVED, TUNED, AFRESH = "base", "fine-tuned", "afresh"
LEAST_WEIGHT = 0.1  # of the best method's


@dataclass(frozen=True)
class ForecastRequest:
    settings: ForecastSettings
    base: BaseNetwork | None = None
    backtest: bool = False
    holdout: bool = False  # hide the last `horizon` steps, and forecast those

    def __post_init__(self) -> None:
        if self.settings.strategy == "one-step" and self.settings.horizon > 1 and not self.holdout:
            raise RulrayError(
                "--strategy one-step needs each real value before it forecasts the next. "
                "Give --horizon 1 or --holdout, or choose recursive or direct."
            )


@dataclass(frozen=True)
class Projection:
    history: np.ndarray  # [steps] what the method saw, NaN in gaps
    grid: Grid  # its `last` is the end of `history`
    path: Path
    season: int
    backtests: dict[str, Errors] = field(default_factory=dict)
    actual: np.ndarray | None = None  # [horizon] what was held out
    holdout: Errors | None = None

    @property
    def times(self) -> np.ndarray:
        return self.grid.times(np.arange(1, len(self.path.forecast) + 1))


def known_part(series: Series, request: ForecastRequest) -> np.ndarray:
    return series.values[: -request.settings.horizon] if request.holdout else series.values


def look_ahead(series: Series, request: ForecastRequest, path: Path | None = None) -> Projection:
    """The forecast of one series, with its checks. A `path` may have been worked out already, in a batch."""
    settings, values, grid, actual = request.settings, known_part(series, request), series.grid, None
    if request.holdout:
        need(series.values, settings.horizon + 2, f"holding out {settings.horizon} steps")
        actual = series.values[-settings.horizon :]
        grid = replace(grid, last=float(grid.times(np.array([-settings.horizon]))[0]))
    if not settings.season:
        settings = replace(
            settings,
            season=_season(values, grid, settings),
            calendar=grid.seasons,
            year=None if series.weatherproof else grid.year,
        )
    settings = replace(settings, method=settings.methods[0]) if len(settings.methods) == 1 else settings
    backtests = {}
    if settings.method == "auto":
        backtests = _contest(
            values, {method: (replace(settings, method=method), None) for method in settings.methods}
        )
        path = _blend(values, settings, backtests)
    else:
        path = run_method(values, settings, request.base, actual, path)
        if request.base and settings.epochs != 0:
            backtests = _contest(values, _transfers(settings, request.base))
        elif request.backtest:
            backtests = {settings.method: backtest(values, settings, request.base)}
    season, path = settings.season or 1, path.within_reason(values, series.turn)
    holdout = None if actual is None else measure(values, actual, [path], season)
    return Projection(values, grid, path, season, backtests, actual, holdout)


def _season(values: np.ndarray, grid: Grid, settings: ForecastSettings) -> int:
    """The steps in a season.

    A method that was asked to be seasonal gets the calendar's season, even where the data show none.
    """
    found = find_season(filled(values)[: -1 if settings.despike else None], grid.seasons)
    asked = (
        settings.method == "seasonal-naive"
        or settings.gamma is not None
        or settings.seasonal not in (None, "none")
        or any(settings.seasonal_order or ())
    )
    return grid.seasons[0] if found == 1 and asked and grid.seasons else found


Entries = dict[str, tuple[ForecastSettings, BaseNetwork | None]]


def _contest(values: np.ndarray, entries: Entries) -> dict[str, Errors]:
    """The backtests of those that can be fitted, best first."""
    results = {}
    for name, (settings, base) in entries.items():
        try:
            results[name] = backtest(values, settings, base)
        except UnfitError:
            continue
    return dict(sorted(results.items(), key=lambda item: item[1].rmse))


def _blend(values: np.ndarray, settings: ForecastSettings, backtests: dict[str, Errors]) -> Path:
    """A weighted mean of the methods, because the winner of a close backtest often wins by luck.

    With too little history for a backtest, the first of the methods that can be fitted.
    """
    paths, errors, failures = list[Path](), list[float](), []
    for method in backtests or settings.methods:
        error = backtests[method].rmse + 1e-300 if backtests else np.nan
        if paths and not (errors[0] / error) ** 4 >= LEAST_WEIGHT:
            break
        try:
            paths.append(run_method(values, replace(settings, method=method)))
            errors.append(error)
        except UnfitError as failure:
            failures.append(failure)
    if not paths:
        raise failures[0]
    if len(paths) == 1:
        return paths[0]
    weights = (errors[0] / np.array(errors)) ** 4
    weights /= weights.sum()
    forecast, low, high = np.average([[p.forecast, p.low, p.high] for p in paths], 0, weights)
    fitted = np.average([values * np.nan if p.fitted is None else p.fitted for p in paths], 0, weights)
    label = " + ".join(f"{weight:.0%} {path.label}" for weight, path in zip(weights, paths))
    return Path(forecast, low, high, label, paths[0].settings, fitted)


def _transfers(settings: ForecastSettings, base: BaseNetwork) -> Entries:
    entries: Entries = {TUNED: (settings, base), AFRESH: (settings, None)}
    own = base.network.settings(replace(settings, strategy=None, epochs=0))
    if settings.strategy == "one-step" and own.strategy == "recursive":
        own = replace(own, strategy="one-step")
    return {**entries, AS_SAVED: (own, replace(base, new_head=False))}
