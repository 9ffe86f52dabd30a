"""The survival curve as columns of the RUL table: `rul_b10` is the time by which 10% of such units have failed."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from rulray.models.curve import LEVELS

QUANTILES = tuple(f"rul_b{100 * level:g}".replace(".", "_") for level in LEVELS)
Z95 = math.log(0.95 / 0.05)  # the logistic distribution's 95% point


def quantile_columns(quantiles: np.ndarray) -> dict[str, np.ndarray]:
    """The table's columns for `quantiles` [rows, LEVELS]."""
    return dict(zip(QUANTILES, np.ascontiguousarray(quantiles.T, float)))


def with_quantiles(rows: pa.Table) -> pa.Table:
    """Rows that have only `rul` and its interval get a curve: two logistic halves through those three."""
    if QUANTILES[0] in rows.column_names:
        return rows
    rul, low, high, cap = (rows[name].to_numpy()[:, None] for name in ("rul", "rul_low", "rul_high", "cap"))
    # An end that was cut off at 0 or at the cap says less than the other side does.
    below = np.where(low <= 0, np.maximum(rul - low, (high - rul) / 2), rul - low)
    above = np.where(high >= cap, np.maximum(high - rul, below), high - rul)
    quantiles = rul + np.where(LEVELS < 0.5, below, above) / Z95 * np.log(LEVELS / (1 - LEVELS))
    for name, column in quantile_columns(np.clip(quantiles, 0, cap)).items():
        rows = rows.append_column(name, pa.array(column, from_pandas=True))
    return rows
