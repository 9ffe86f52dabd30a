"""Which sensors are worth using."""

from __future__ import annotations

from dataclasses import replace

from rulray.features.leaks import find_leaks
from rulray.features.scaling import Scaler, fit_scaler
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns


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
