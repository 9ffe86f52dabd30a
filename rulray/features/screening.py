"""Which sensors are worth using."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rulray.features.leaks import find_leaks
from rulray.features.scaling import Scaler, fit_scaler
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns

MOST_SENSORS = 48


def screen(sample: Lives, columns: Columns, trusted: tuple[str, ...] = ()) -> tuple[Scaler, dict[str, str]]:
    """The scaler for the sensors that are kept, and why each of the others is left out."""
    leaks = find_leaks(
        sample, tuple(name for name in (*columns.sensors, *columns.settings) if name not in trusted)
    )
    sensors, settings = (
        tuple(n for n in names if n not in leaks) for names in (columns.sensors, columns.settings)
    )
    scaler, flat = fit_scaler(sample, replace(columns, sensors=sensors, settings=settings))
    return scaler, leaks | flat


def most_telling(sample: Lives, scaler: Scaler) -> tuple[int, ...]:
    """The indices of the sensors that the estimators read: of very many, those that go most with nearing failure."""
    if len(scaler.columns.sensors) <= MOST_SENSORS:
        return tuple(range(len(scaler.columns.sensors)))
    z = np.nan_to_num(scaler.z_scores(sample.values(scaler.columns.sensors), sample)).clip(-4, 4)
    nearness = sample.failed[sample.life] * np.exp(-5 * sample.remaining / (sample.span[sample.life] + 1))
    nearness -= nearness.mean()
    # A sensor can warn by straying to either side.
    merit = np.max([np.abs(x @ nearness) / (x.std(1) + 1e-6) for x in (z, np.abs(z))], 0)
    return tuple(np.sort(np.argsort(-merit, kind="stable")[:MOST_SENSORS]).tolist())
