"""A simulated fleet of pumps whose true wear is known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rulray.fleet.lives import ranges

SETTINGS = ("speed", "load")
DUTIES = np.array([[1450.0, 0.55], [2200.0, 0.70], [2950.0, 0.90]])
# Healthy level at the lowest duty, rise with each duty, and noise.
SENSORS = {
    "vibration": (2.1, 0.6, 0.12),
    "bearing_temp": (58.0, 6.0, 0.9),
    "seal_leak": (0.8, 0.1, 0.06),
    "pressure": (4.2, 2.4, 0.09),
    "flow": (62.0, 21.0, 1.1),
    "current": (17.0, 9.0, 0.35),
    "ambient_temp": (21.0, 0.0, 2.0),
    "supply_voltage": (400.0, 0.0, 0.0),
}
# How far each fault has moved each sensor at failure, in units of its noise. The first moves most.
FAULTS = {
    "bearing": {"vibration": 11.0, "bearing_temp": 6.0, "current": 2.5},
    "seal": {"seal_leak": 11.0, "pressure": -5.0, "flow": -2.5},
    "impeller": {"flow": -11.0, "pressure": -5.0, "current": -3.0, "vibration": 2.0},
}


@dataclass(frozen=True)
class Simulation:
    readings: pd.DataFrame  # unit, time (cycles from 1), SETTINGS, SENSORS
    # A row per unit: unit, life, rul (at its last reading), onset (a time), fault, sensor.
    truth: pd.DataFrame


def simulate(
    units: int, seed: int = 0, *, life: float = 200.0, running: bool = False, prefix: str = "P-"
) -> Simulation:
    """Each pump is healthy until an onset, then wears ever faster to failure after about `life` cycles.

    With `running`, each log stops at a random point before the failure.
    """
    random = np.random.default_rng(seed)
    wearing = life * 0.6 * random.lognormal(0, 0.15, units)
    lives = np.maximum(wearing + life * random.uniform(0.15, 0.65, units), 3).astype(int)
    seen = np.maximum((lives * random.uniform(0.15, 0.98, units)).astype(int), 1) if running else lives
    fault = random.integers(len(FAULTS), size=units)
    names = np.array([f"{prefix}{number:03d}" for number in range(1, units + 1)], object)

    unit, time = np.repeat(np.arange(units), seen), ranges(np.ones(units, int), seen)
    progress = np.maximum(1 - (lives[unit] - time) / wearing[unit], 0)
    wear = np.expm1(1.5 * progress) / np.expm1(1.5)
    duty = random.integers(len(DUTIES), size=len(time))
    columns = {"unit": names[unit], "time": time}
    for index, name in enumerate(SETTINGS):
        columns[name] = DUTIES[duty, index] * (1 + 0.002 * random.standard_normal(len(time)))
    for name, (level, rise, noise) in SENSORS.items():
        reach = np.array([moves.get(name, 0.0) for moves in FAULTS.values()])[fault] * random.normal(
            1, 0.06, units
        )
        own = random.normal(0, 0.6, units)
        columns[name] = (
            level + rise * duty + noise * (own[unit] + reach[unit] * wear + random.standard_normal(len(time)))
        )
    truth = {
        "unit": names,
        "life": lives,
        "rul": lives - seen,
        "onset": lives - wearing,
        "fault": np.array(list(FAULTS))[fault],
        "sensor": np.array([next(iter(moves)) for moves in FAULTS.values()])[fault],
    }
    return Simulation(pd.DataFrame(columns), pd.DataFrame(truth))
