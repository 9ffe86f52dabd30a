"""`rulray forecast`."""

from __future__ import annotations

import datetime as dt
from typing import Annotated, Any

import typer

import rulray
from rulray.cli import options
from rulray.core.errors import RulrayError
from rulray.forecasting.settings import CHOICES


def _flag(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


@options.with_reading_flags
def forecast(
    series: Annotated[str, typer.Argument(help="A file, a folder, a glob or an imported fleet.")],
    out: Annotated[str, typer.Argument(help="The CSV file to write.")],
    horizon: Annotated[int, typer.Option(help="Steps to forecast.")],
    method: Annotated[str, typer.Option(help=", ".join(CHOICES["method"]) + ".")] = "auto",
    sensor: Annotated[str | None, typer.Option(help="The column to forecast, if there are several.")] = None,
    only: Annotated[str | None, typer.Option(help="Forecast only the unit of this name.")] = None,
    resample: Annotated[str | None, typer.Option(help="Average to this step, e.g. 1h or month.")] = None,
    season: Annotated[int | None, typer.Option(help="Steps in a season; 1 for none. Default: found.")] = None,
    log: Annotated[bool | None, typer.Option(help="Model the logarithm. Default: found.")] = None,
    among: Annotated[str | None, typer.Option(help="Methods for auto to try and blend: A,B.")] = None,
    settings: Annotated[
        str | None, typer.Option(help="Forecast it at the usual values of these: A,B.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="For chronos: its name on Hugging Face, or a folder.")
    ] = None,
    device: options.Device = "auto",
    backtest: Annotated[bool, _flag("Checking", "Measure errors at earlier points.", "--backtest")] = False,
    holdout: Annotated[
        bool, _flag("Checking", "Hide the last steps, and forecast those.", "--holdout")
    ] = False,
    diagnose: Annotated[bool, _flag("Checking", "Show ACF, PACF and Dickey-Fuller.", "--diagnose")] = False,
    plot: Annotated[str | None, _flag("Checking", "Draw to this .png, .svg or .pdf file.")] = None,
    threshold: Annotated[float | None, _flag("Remaining life", "The sensor's limit.")] = None,
    direction: Annotated[str | None, _flag("Remaining life", "The bad side: above or below.")] = None,
    table: Annotated[
        str | None, _flag("Remaining life", "The RUL table. Default: OUT-rul beside OUT.csv.")
    ] = None,
    date: Annotated[
        dt.datetime | None, _flag("Remaining life", "Hide what came after this day.", formats=["%Y-%m-%d"])
    ] = None,
    window: Annotated[int | None, _flag("Classical methods", "Steps in the moving average (3).")] = None,
    alpha: Annotated[float | None, _flag("Classical methods", "Smoothing of the level.")] = None,
    beta: Annotated[float | None, _flag("Classical methods", "Smoothing of the trend.")] = None,
    gamma: Annotated[float | None, _flag("Classical methods", "Smoothing of the season.")] = None,
    trend: Annotated[str | None, _flag("Classical methods", "none, additive or damped.")] = None,
    seasonal: Annotated[str | None, _flag("Classical methods", "none, additive or multiplicative.")] = None,
    order: Annotated[str | None, _flag("Classical methods", "ARIMA's p,d,q.")] = None,
    seasonal_order: Annotated[str | None, _flag("Classical methods", "ARIMA's seasonal P,D,Q.")] = None,
    difference: Annotated[bool | None, _flag("Networks", "Model the changes. Default: found.")] = None,
    hidden: Annotated[int | None, _flag("Networks", "Hidden units (mlp 32, lstm 100).")] = None,
    lags: Annotated[int | None, _flag("Networks", "Steps of input (a season, at least 12).")] = None,
    strategy: Annotated[str | None, _flag("Networks", "recursive (default), direct or one-step.")] = None,
    epochs: Annotated[int | None, _flag("Networks", "Default: found. 0 runs --base as it is.")] = None,
    save: Annotated[str | None, _flag("Networks", "Save the network in this folder.")] = None,
    base: Annotated[str | None, _flag("Networks", "Start from this saved network.")] = None,
    unfreeze: Annotated[
        bool, _flag("Networks", "Train all of --base, not only its head.", "--unfreeze")
    ] = False,
    keep_head: Annotated[
        bool, _flag("Networks", "Start from the head of --base too.", "--keep-head")
    ] = False,
    seed: options.Seed = None,
    events: options.Events = None,
    units: options.Units = None,
    alarms: Annotated[
        str | None, typer.Option(help="Error codes. They are checked as in import, and change no forecast.")
    ] = None,
    limit: options.Limit = None,
    address: options.Address = None,
    as_json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Forecast one series, or a sensor of every unit in a fleet."""
    told = rulray.forecast(
        series, out, horizon=horizon, method=method, among=options.names(among), season=season, log=log, seed=seed,
        window=window, alpha=alpha, beta=beta, gamma=gamma, trend=trend, seasonal=seasonal, order=_orders(order),
        seasonal_order=_orders(seasonal_order), difference=difference, hidden=hidden, lags=lags, strategy=strategy,
        epochs=epochs, events=events, date=date, sensor=sensor, only=only, resample=resample, backtest=backtest,
        holdout=holdout, diagnose=diagnose, plot=plot, threshold=threshold, direction=direction, table=table,
        save=save, base=base, unfreeze=unfreeze, keep_head=keep_head, address=address, settings=settings,
        model=model, device=device, units=units, alarms=alarms, limit=limit, **reading,
    ).attrs  # fmt: skip
    options.answer(told["run"], told["text"], as_json)


def _orders(text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(part) for part in options.names(text.strip("()")))
    except ValueError:
        raise RulrayError(f"{text} is not an order. Give three numbers like 1,1,1.") from None
