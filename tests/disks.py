"""Simulated disks, of which few fail."""

import numpy as np
import pandas as pd


def disks(count, seed):
    """One in eight counts errors that come and rest, and then fails. Every fifth is of a make with no `retries`."""
    random, frames, failures = np.random.default_rng(seed), [], []
    for number in range(count):
        sick, length = number % 8 == 0, random.integers(60, 100)
        since = np.arange(length) - (length - random.integers(15, 30))
        errors = sick * random.integers(5, 50) * ((since >= 0) * 1.0 + (since >= 2))
        retries = np.nan if number % 5 == 1 else errors * random.integers(2)
        readings = {"time": np.arange(length), "errors": errors, "retries": retries}
        frames.append(pd.DataFrame(readings).assign(unit=f"D{number}", heat=random.normal(30, 1, length)))
        failures += [(f"D{number}", length - 1, "failure")] * sick
    return pd.concat(frames), pd.DataFrame(failures, columns=["unit", "time", "event"])
