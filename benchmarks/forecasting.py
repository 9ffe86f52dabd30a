"""Every method at rolling origins of four public series, the time to a limit on real fleets, and transfer.

python -m benchmarks.forecasting DATA_DIR [PART ...]
"""

from __future__ import annotations

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rulray
from rulray.engine.cluster import off_ray
from rulray.fleet.source import open_fleet
from rulray.forecasting.crossing import Threshold, time_until
from rulray.forecasting.grid import Grid, Series
from rulray.forecasting.inputs import open_input
from rulray.forecasting.outlook import ForecastRequest, look_ahead
from rulray.forecasting.saved import BaseNetwork
from rulray.forecasting.settings import METHODS, ForecastSettings
from rulray.readers.layout import Layout

# The horizon, and how many steps before the end each test period ends.
ORIGINS = {
    "airline-passengers": (12, range(0, 64, 9)),
    "shampoo": (12, range(8)),
    "monthly-sunspots": (12, range(0, 300, 25)),
    "daily-min-temperatures": (365, range(0, 1200, 300)),
}
# The sensor, its bad side, and its limit given the first reading. TJU has cells of two sizes.
WEARING = {
    "mit_batteries": ("capacity", "below", lambda first: 0.95),
    "tju_batteries": ("capacity", "below", lambda first: 2.8 if first > 2.8 else 2.0),
    "filters": ("differential_pressure", "above", lambda first: 600.0),
}


def load(data: Path, name: str) -> Series:
    given = open_input(open_fleet(str(data / "series" / f"{name}.csv"), Layout()), None, None, None)
    series = given.extraction(given.lives())[0].series
    assert series is not None
    return series


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def holdout(series: Series, settings: ForecastSettings, dropped: int) -> tuple[float, float, float]:
    earlier = replace(series, values=series.values[: len(series.values) - dropped])
    if settings.method == "seasonal-naive":
        settings = replace(settings, season=settings.horizon)
    errors = look_ahead(earlier, ForecastRequest(settings, holdout=True)).holdout
    assert errors is not None
    return errors.rmse**2, errors.coverage, errors.mape


def rolling(data: Path, names: list[str]) -> None:
    row("series", "method", "RMSE", "in interval", "last year: RMSE", "MAPE %")
    with ProcessPoolExecutor(2) as pool:
        for name in names:
            series, (horizon, ends) = load(data, name), ORIGINS[name]
            for method in ("auto", *METHODS[1:-1]):
                errors = np.array(
                    list(pool.map(partial(holdout, series, ForecastSettings(horizon, method)), ends))
                )
                square, coverage, _ = errors.mean(axis=0)
                row(name, method, square**0.5, coverage, errors[0, 0] ** 0.5, errors[0, 2])


def limits(data: Path) -> None:
    """Every second failed unit by name. The others were used to design the method."""
    row(
        "fleet",
        "share of life",
        "units",
        "late",
        "median RUL/true",
        "median error",
        "in interval",
        "low",
        "high",
    )
    for name, (sensor, side, limit_of) in WEARING.items():
        folder = data / "fleets" / name
        readings = pd.read_parquet(folder / "readings.parquet").sort_values("time").groupby("unit")[sensor]
        failed = sorted(pd.read_csv(folder / "events.csv")["unit"])[1::2]
        lives = [readings.get_group(unit).to_numpy(float) for unit in failed]
        for share in (0.5, 0.75, 0.9):
            rul, low, high = np.array(
                [ratios(life, Threshold(limit_of(life[0]), side), share) for life in lives]
            ).T
            error, covered = np.median(np.abs(rul - 1)), np.mean((low <= 1) & (high >= 1))
            row(
                name,
                share,
                len(rul),
                np.mean(rul > 1),
                np.median(rul),
                error,
                covered,
                *np.median([low, high], 1),
            )


def ratios(life: np.ndarray, limit: Threshold, share: float) -> np.ndarray:
    """RUL and its interval, over the true time until the sensor passed the limit for good."""
    healthy = life > limit.value if limit.direction == "below" else life < limit.value
    end = np.flatnonzero(healthy)[-1] + 2
    seen = int(share * end)
    request = ForecastRequest(ForecastSettings(2000).towards_limit())
    outlook = look_ahead(Series(life[:seen], Grid("number", 1.0, seen)), request)
    return time_until(outlook, limit)[0][:3] / (end - seen)


def sensors(data: Path) -> dict[str, tuple[pd.Series, int, int]]:
    """Each with its horizon and its season."""
    power = pd.read_parquet(data / "series/household-power.parquet").set_index("time").global_active_power
    oil = (
        pd.read_parquet(data / "series/transformers.parquet")
        .query("unit == 'transformer1'")
        .set_index("time")
        .OT
    )
    turbines = pd.read_parquet(data / "fleets/turbines/readings.parquet").set_index("time")
    gear = turbines.Gear_Bear_Temp_Avg[turbines.unit == turbines.unit.iloc[0]].asfreq("D")
    return {
        "household power, hourly": (power, 24, 24),
        "household power, daily": (power.resample("D").mean(), 7, 7),
        "transformer oil, hourly": (oil, 48, 24),
        "gear bearing, daily": (gear, 14, 7),
    }


def pretrained(data: Path) -> None:
    """From 24 origins in the last 30% of each series, with up to 1,000 readings each."""
    ways = {
        "auto": {},
        "chronos": {"method": "chronos", "model": "amazon/chronos-bolt-tiny"},
    }
    row("series", *(f"{way}: {figure}" for way in ways for figure in ("RMSE", "covers", "seconds")))
    for name, (values, horizon, season) in sensors(data).items():
        read = np.flatnonzero(values.notna()[:-horizon])
        ends = read[np.linspace(0.7 * len(read), len(read) - 1, 24).astype(int)] + 1
        past = pd.concat(
            values.iloc[max(end - 1000, 0) : end].rename("y").reset_index().assign(unit=n)
            for n, end in enumerate(ends)
        )
        true, cells = values.to_numpy()[ends[:, None] + np.arange(horizon)].ravel(), []
        repeated = (
            values.interpolate().to_numpy()[ends[:, None] - season + np.arange(horizon) % season].ravel()
        )
        for options in ways.values():
            with off_ray():
                rulray.forecast(past[:100], horizon=horizon, **options)  # loads what it needs
                began = time.monotonic()
                said = rulray.forecast(past, horizon=horizon, **options)
            inside = ((said.forecast_low <= true) & (true <= said.forecast_high)).sum() / np.isfinite(
                true
            ).sum()
            ratio = (np.nanmean((said.forecast - true) ** 2) / np.nanmean((repeated - true) ** 2)) ** 0.5
            cells += [f"{ratio:.3f}", inside, time.monotonic() - began]
        row(name, *cells)


def transfer(data: Path) -> None:
    """The base learns the household's daily power up to 2009. Errors and times cover every cut of the backtest."""
    power, grid = sensors(data)["household power, daily"][0], Grid("local", 86_400e6)
    settings = ForecastSettings(7, "lstm", lags=14, season=7)
    network = look_ahead(Series(power[:"2009"].to_numpy(float), grid), ForecastRequest(settings)).path.network
    assert network is not None
    row("", "RMSE", "CPU s")
    for way, errors in look_ahead(
        Series(power["2010":].to_numpy(float), grid), ForecastRequest(settings, BaseNetwork(network))
    ).backtests.items():
        row(way, f"{errors.rmse:.3f}", errors.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds series/ and fleets/")
    parser.add_argument(
        "parts", nargs="*", default=[*ORIGINS, "pretrained", "limits", "transfer"], help="default: all"
    )
    arguments = parser.parse_args()
    if names := [name for name in ORIGINS if name in arguments.parts]:
        rolling(arguments.data, names)
    for part in (pretrained, limits, transfer):
        if part.__name__ in arguments.parts:
            part(arguments.data)


if __name__ == "__main__":
    main()
