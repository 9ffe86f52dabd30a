"""The forecast as a file."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rulray.core.sheets import claim_sheet, write_sheet
from rulray.core.storage import Location
from rulray.forecasting.grid import Grid
from rulray.forecasting.units import UnitSeries

COLUMNS = ("unit", "time", "forecast", "forecast_low", "forecast_high", "method", "status")


def claim(file: Location) -> None:
    claim_sheet(file, "a forecast", COLUMNS)


def spell_times(times: np.ndarray, grid: Grid) -> list[str]:
    """Numbers, or ISO 8601 that is no longer than the times need, on the clock that the steps follow."""
    if grid.kind == "number":
        return [f"{time:.15g}" for time in times]
    stamps = times.astype(np.int64).astype("M8[us]")
    if grid.zone:
        return [stamp.isoformat() for stamp in pd.DatetimeIndex(stamps, tz="UTC").tz_convert(grid.zone)]
    if grid.kind == "local" and (stamps == stamps.astype("M8[D]")).all():
        stamps = stamps.astype("M8[D]")
    elif (stamps == stamps.astype("M8[s]")).all():
        stamps = stamps.astype("M8[s]")
    return np.datetime_as_string(stamps, timezone="UTC" if grid.kind == "zoned" else "naive").tolist()


def forecast_frame(units: Sequence[UnitSeries]) -> pd.DataFrame:
    """A row for each unit and step. A unit with no forecast has one row, which holds its status."""
    blocks, times = [], []
    for unit in units:
        block = np.full((4, 1), np.nan)
        if outlook := unit.outlook:
            path = outlook.path
            actual = np.full(len(path.forecast), np.nan) if outlook.actual is None else outlook.actual
            block = np.stack([path.forecast, path.low, path.high, actual])
        blocks.append(block)
        times += spell_times(outlook.times, outlook.grid) if outlook else [""]
    counts = [block.shape[1] for block in blocks]
    forecast, low, high, actual = np.concatenate(blocks, axis=1)
    texts = [(u.unit, u.outlook.path.label if u.outlook else "", u.status) for u in units]
    names, methods, statuses = np.repeat(np.array(texts, object), counts, axis=0).T
    frame = pd.DataFrame(dict(zip(COLUMNS, (names, times, forecast, low, high, methods, statuses))))
    return frame.assign(actual=actual) if np.isfinite(actual).any() else frame


def write_forecast(file: Location, frame: pd.DataFrame) -> None:
    claim(file)
    write_sheet(file, frame)
