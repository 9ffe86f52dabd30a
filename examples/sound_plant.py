"""Machines that stand side by side in the same weather, and have never failed.

`python sound_plant.py FILE.csv` writes two years of six, of which M2 has a hot bearing from 3 March 2025.
"""

import sys

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")


def plant(machines=6, days=730, step="D", seed=0):
    """Each has its own load and offsets. The bearing and the winding follow the load and the weather."""
    random, time = (
        np.random.default_rng(seed),
        pd.date_range(START, START + pd.Timedelta(days=days), freq=step)[:-1],
    )
    day = ((time - START) / pd.Timedelta(days=1)).to_numpy()
    weather = (
        12 - 10 * np.cos(2 * np.pi * day / 365) + np.interp(day, np.arange(days), random.normal(0, 2.5, days))
    )
    frames = []
    for number in range(machines):
        load, noise = random.uniform(0.3, 1, len(time)), random.standard_normal((4, len(time)))
        own = random.normal(0, 2, 3)
        columns = {
            "load": load,
            "ambient": weather + 0.3 * noise[0],
            "bearing": 35 + weather + 22 * load**2 + own[0] + 0.6 * noise[1],
            "winding": 50 + 0.8 * weather + 30 * load + own[1] + noise[2],
            "vibration": 2 + load + 0.05 * own[2] + 0.1 * noise[3],
            "starts": random.poisson(3, len(time)).cumsum(),
        }
        frames.append(pd.DataFrame({"unit": f"M{number + 1}", "time": time, **columns}))
    return pd.concat(frames, ignore_index=True)


def heated(rows, unit, since, by, until="2099", sensor="bearing"):
    hot = (rows.unit == unit) & (rows.time >= since) & (rows.time < until)
    return rows.assign(**{sensor: rows[sensor] + by * hot})


if __name__ == "__main__":
    heated(plant(), "M2", "2025-03-03", 4).to_csv(sys.argv[1], index=False, float_format="%.3f")
