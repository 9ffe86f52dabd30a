"""Forecasts from a network: one step at a time, recursive, or every step at once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rulray.core.errors import RulrayError
from rulray.forecasting.networks import ForecastNetwork, build, train
from rulray.forecasting.path import Path, extend, interval, need, spread_of
from rulray.forecasting.saved import BaseNetwork, ForecastDesign, SavedNetwork
from rulray.forecasting.settings import ForecastSettings
from rulray.forecasting.structure import needs_difference, needs_log
from rulray.forecasting.transforms import LONG_SEASON, Steps, Transform

HIDDEN = {"mlp": 32, "lstm": 100}
HELD_SHARE = 0.2  # the latest windows choose the number of epochs and size the intervals
MOST_WINDOWS = 5000
MOST_ORIGINS = 200


def neural(
    values: np.ndarray,
    settings: ForecastSettings,
    base: BaseNetwork | None = None,
    actual: np.ndarray | None = None,
) -> Path:
    """The forecast of an MLP or an LSTM.

    `actual` [horizon] is seen only by the one-step strategy, each value after it has been forecast.
    """
    design = _design(values, settings, base)
    need(
        values,
        design.difference + design.lags + design.outputs + 4,
        f"{design.method} with {design.lags} lags",
    )
    transform = Transform.fit(values, design.log, settings.season or 1)
    levels = transform.apply(values)
    steps = Steps.fit(levels, design.difference)
    pairs = sliding_window_view(steps.apply(levels), design.lags + design.outputs)[-MOST_WINDOWS:]
    windows, targets = pairs[:, : design.lags], pairs[:, design.lags :]
    held = slice(len(pairs) - max(2, round(HELD_SHARE * len(pairs))), None)
    unseen = len(pairs) - held.start + design.outputs - 1
    origins = np.unique(np.linspace(len(levels) - unseen, len(levels) - 1, MOST_ORIGINS).astype(int))

    def ahead(network: ForecastNetwork, known: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
        """[starts, count] levels from position `start` on, given those before it."""
        inputs = sliding_window_view(steps.apply(known), design.lags)[
            starts - design.lags - design.difference
        ]
        return steps.undo(network.ahead(inputs, count), known[starts - 1])

    def spread(network: ForecastNetwork) -> np.ndarray:
        count = min(settings.horizon, unseen, MOST_ORIGINS)
        truth = np.append(levels, np.nan)[np.minimum(origins[:, None] + np.arange(count), len(levels))]
        return extend(spread_of(ahead(network, levels, origins, count) - truth), settings.horizon)

    network = build(design, settings.seed, base)
    if base and settings.epochs == 0:
        unseen_spread = extend(base.network.spread, settings.horizon)
    else:
        frozen = bool(base and base.freeze)
        epochs = train(network, windows, targets, settings.seed, frozen, settings.epochs, held)
        unseen_spread = spread(network)
        network = build(design, settings.seed, base)
        train(network, windows, targets, settings.seed, frozen, epochs)
    widths = np.maximum(unseen_spread, spread(network))
    saved = SavedNetwork(design, network.weights(), widths)

    if settings.strategy == "one-step" and actual is not None:
        known = np.concatenate([levels, transform.apply(actual, len(values))])
        forecast = ahead(network, known, len(values) + np.arange(settings.horizon), 1)[:, 0]
        widths = np.full(settings.horizon, widths[0])
    else:
        forecast = ahead(network, levels, np.array([len(values)]), settings.horizon)[0]
    strategy = settings.strategy or "recursive"
    label = f"{design.method}({design.hidden} units, {design.lags} lags, {strategy}){transform.words}"
    label += ", difference" if design.difference else ""
    chosen = replace(settings, lags=design.lags, log=design.log, difference=design.difference)
    path = Path(forecast, *interval(forecast, widths, unseen), label, chosen, network=saved)
    return path.mapped(lambda future: transform.undo(future, len(values)))


def _design(values: np.ndarray, settings: ForecastSettings, base: BaseNetwork | None) -> ForecastDesign:
    outputs = settings.horizon if settings.strategy == "direct" else 1
    if base:
        design = base.network.design
        if base.new_head:
            return replace(design, outputs=outputs)
        if (settings.strategy == "direct") != (design.outputs > 1) and settings.horizon > 1:
            raise RulrayError("Another --strategy than that of --base needs a new head, and training.")
        return design
    if settings.epochs == 0:
        raise RulrayError("--epochs 0 runs a saved network as it is. Name one with --base.")
    season = settings.season or 1
    log = needs_log(values) if settings.log is None else settings.log
    difference = needs_difference(values) if settings.difference is None else settings.difference
    lags = settings.lags or max(1, min(max(12, season if season <= LONG_SEASON else 0), len(values) // 3))
    return ForecastDesign(
        settings.method, settings.hidden or HIDDEN[settings.method], lags, outputs, log, difference
    )
