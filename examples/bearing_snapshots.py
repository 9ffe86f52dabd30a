"""Vibration snapshots of four fans, of which F2 gets a fault in the outer race of its bearing.

`python bearing_snapshots.py FOLDER` writes FOLDER/snapshots/UNIT/DATE.csv and FOLDER/units.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

RATE, SAMPLES = 12_800, 4096
ORDERS = {"bpfo": 3.57, "bpfi": 5.43, "bsf": 2.32, "ftf": 0.4}


def snapshot(random, rpm, impacts=0.0, order="bpfo"):
    """In g: unbalance, noise, and a resonance at 3 kHz that rings each time a ball passes the fault."""
    time, shaft = np.arange(SAMPLES) / RATE, rpm / 60
    since = time % (1 / (ORDERS[order] * shaft))
    ringing = impacts * np.exp(-900 * since) * np.sin(2 * np.pi * 3000 * since)
    return 0.05 * np.sin(2 * np.pi * shaft * time) + random.normal(0, 0.1, SAMPLES) + ringing


def write(folder, days=90):
    random, speeds = np.random.default_rng(0), {"F1": 1480, "F2": 1770, "F3": 1480, "F4": 2950}
    for unit, rpm in speeds.items():
        Path(folder, "snapshots", unit).mkdir(parents=True, exist_ok=True)
        for day, date in enumerate(pd.date_range("2026-01-01", periods=days)):
            values = snapshot(random, rpm, (unit == "F2") * max(day - 60, 0) * 0.03)
            np.savetxt(Path(folder, "snapshots", unit, f"{date.date()}.csv"), values, "%.4f")
    pd.DataFrame({"unit": list(speeds), "rpm": list(speeds.values()), **ORDERS}).to_csv(
        Path(folder, "units.csv"), index=False
    )


if __name__ == "__main__":
    write(sys.argv[1])
