"""Work orders of fans that wear out, and are replaced when they fail. Make B lasts 0.7 times as long as make A.

`python work_orders.py ORDERS.csv UNITS.csv` writes them.
"""

import sys

import numpy as np
import pandas as pd

START, END = pd.Timestamp("2016-01-01"), pd.Timestamp("2025-12-31")


def plant(count=60, seed=0, shape=3.0, scales=(900, 630), end=END):
    """The orders, and each unit's make."""
    random, make = np.random.default_rng(seed), np.arange(count) % 2
    lives = np.ceil(np.array(scales)[make, None] * random.weibull(shape, (count, 40)))
    days = np.column_stack([random.integers(0, 900, count), lives]).cumsum(1)
    units = pd.DataFrame({"unit": [f"F{n}" for n in range(count)], "make": np.array(["A", "B"])[make]})
    unit, order = np.nonzero(days <= (end - START).days)
    orders = {"unit": units.unit.to_numpy()[unit], "time": START + pd.to_timedelta(days[unit, order], "D")}
    return pd.DataFrame(orders).assign(event=np.where(order, "failure", "installed")), units


if __name__ == "__main__":
    for frame, file in zip(plant(), sys.argv[1:]):
        frame.to_csv(file, index=False)
