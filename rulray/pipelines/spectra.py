"""An early and the latest envelope spectrum of some units, for the report."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.engine.data import map_items
from rulray.fleet.clock import time_values
from rulray.fleet.pieces import Piece, read_pieces
from rulray.fleet.source import Fleet
from rulray.models.model import TrainedModel
from rulray.readers.arrays import SPECTRUM
from rulray.readers.bearings import SHAFT, fault_lines, geometry_of, in_hertz, speed_column
from rulray.readers.layout import Layout, listed
from rulray.readers.vibration import FAULTS, SHOWN, spectrum_from
from rulray.reports.measures import Measures
from rulray.reports.page import packed, rounded, whole

MOST_UNITS = 40


def spectra(
    model: TrainedModel, fleet: Fleet, rows: pd.DataFrame, measures: Measures
) -> dict[str, dict[str, Any]]:
    """Two envelope spectra by unit, for the first few of a RUL table's `rows`.

    Each gets the channel that its alert names, or else the first.
    """
    channels, layout = listed(model.layout.waveform), fleet.reader(model.columns, model.clock).layout
    rows = rows.drop_duplicates("unit").head(MOST_UNITS).set_index("unit")
    if not channels or rows.empty:
        return {}
    until = pd.Series(time_values(pa.chunked_array([pa.array(rows.time)])).to_numpy(), rows.index)
    speed = speed_column(model.columns.names)
    found = pd.concat(map_items(partial(_ends, layout, channels, speed, until), fleet.batches)).sort_values(
        "time"
    )
    rate, told = float(model.layout.sample_rate or model.layout.settled.get("sample_rate") or 0), {}
    for unit, own in found.groupby("unit"):
        named = rows.alert_sensors.fillna("")[unit]
        channel = next((name for name in channels if named.startswith(f"{name}_")), channels[0])
        if (own := own[own.channel == channel]).empty:
            continue
        lines = fault_lines(
            model.layout, geometry_of(fleet.units), np.array([unit]), own[SHAFT].to_numpy()[-1:]
        )
        told[str(unit)] = {
            "channel": channel,
            "top": SHOWN * rate,
            "times": whole(measures.ticks(own.time.to_numpy()[[0, -1]])),
            "y": [packed(spectrum_from(text)) for text in own.text.to_numpy()[[0, -1]]],
            "lines": {
                FAULTS[order].replace("_", " "): rounded(line[0])
                for order, line in lines.items()
                if line[0] < SHOWN * rate
            },
        }
    return told


def _ends(
    layout: Layout, channels: list[str], speed: str | None, until: pd.Series, pieces: list[Piece]
) -> pd.DataFrame:
    """Each unit's first and last spectrum of each channel, up to its time in `until`."""
    frames = [
        pd.DataFrame(
            {"unit": pd.array([], "str"), "time": np.empty(0), "channel": "", "text": "", SHAFT: 0.0}
        )
    ]
    for _, log in read_pieces(
        pieces, layout, [speed] if speed else [], [name + SPECTRUM for name in channels]
    ):
        rows = log.table.to_pandas().assign(time=time_values(log.table["time"]).to_numpy())
        rows = rows[rows.time <= rows.unit.map(until)]
        rows[SHAFT] = in_hertz(speed, rows[speed].to_numpy()) if speed and speed in rows else np.nan
        for name in (name for name in channels if name + SPECTRUM in rows):
            own = (
                rows[["unit", "time", SHAFT]]
                .assign(channel=name, text=rows[name + SPECTRUM])
                .dropna(subset="text")
            )
            by_unit = own.sort_values("time").groupby("unit")
            frames += [by_unit.head(1), by_unit.tail(1)]
    return pd.concat(frames)
