"""A picture of forecasts, with the ACF and PACF of a diagnosis."""

from __future__ import annotations

import io
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rulray.core.errors import RulrayError
from rulray.core.outputs import claim_file
from rulray.core.storage import Location
from rulray.forecasting.diagnosis import Diagnosis
from rulray.forecasting.outlook import Projection
from rulray.forecasting.units import UnitSeries

MARK = "rulray forecast"
MARK_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
MOST_UNITS = 6
INK, BLUE, RED = "#333333", "#1f6fb2", "#b2381f"


def claim(file: Location) -> None:
    if file.suffix not in MARK_KEYS:
        raise RulrayError(f"--plot {file.name}: give a name that ends in {', '.join(MARK_KEYS)}.")
    claim_file(file, "a plot", lambda content: MARK.encode() in content)


def write_plot(
    file: Location, units: Sequence[UnitSeries], sensor: str, limit: float | None, diagnosis: Diagnosis | None
) -> None:
    """A panel for each of the first MOST_UNITS units that have a forecast."""
    claim(file)
    shown = [(unit.unit, unit.outlook) for unit in units if unit.outlook][:MOST_UNITS]
    rows = len(shown) + bool(diagnosis)
    content = io.BytesIO()
    with mpl.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(10, 1 + 3 * rows), layout="constrained")
        panels = figure.add_gridspec(rows, 2)
        for row, (name, outlook) in enumerate(shown):
            axes = figure.add_subplot(panels[row, :], ylabel=sensor)
            axes.set_title(f"{name}: {outlook.path.label}", loc="left")
            _draw_forecast(axes, outlook, limit)
        if diagnosis:
            for column, (name, values) in enumerate({"ACF": diagnosis.acf, "PACF": diagnosis.pacf}.items()):
                axes = figure.add_subplot(panels[-1, column], xlabel="lag", ylabel=name, ylim=(-1, 1))
                axes.axhspan(-diagnosis.band, diagnosis.band, color=INK, alpha=0.12, linewidth=0)
                axes.bar(np.arange(1, len(values)), values[1:], width=0.5, color=BLUE)
        figure.savefig(content, format=file.suffix[1:], metadata={MARK_KEYS[file.suffix]: MARK})
    file.write_bytes(content.getvalue())


def _draw_forecast(axes: Axes, outlook: Projection, limit: float | None) -> None:
    path = outlook.path
    history = outlook.history[-max(150, 4 * len(path.forecast)) :]
    times = outlook.grid.times(np.arange(1 - len(history), len(path.forecast) + 1))
    if outlook.grid.kind != "number":
        times = times.astype(np.int64).astype("M8[us]")
    past, future = times[: len(history)], times[len(history) :]
    axes.plot(past, history, ".-", color=INK, linewidth=1, markersize=2, label="history")
    axes.plot(future, path.forecast, ".-", color=BLUE, markersize=4, label="forecast")
    axes.fill_between(future, path.low, path.high, color=BLUE, alpha=0.2, label="90% interval")
    if outlook.actual is not None:
        axes.plot(future, outlook.actual, ".", color=INK, label="held out")
    if limit is not None:
        axes.axhline(limit, color=RED, linestyle="--", linewidth=1, label="limit")
        # A curve that runs far past the limit would flatten all that matters.
        low, high = np.nanmin([*history, limit]), np.nanmax([*history, limit])
        margin = (high - low) / 2 or 1
        axes.set_ylim(np.clip(axes.get_ylim(), low - margin, high + margin).tolist())
    axes.set_xlim(times[0], times[-1] + (times[-1] - times[-2]))  # a margin could reach before the year 1
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
