"""Copies of lives as they might also have been: longer or shorter, logged from mid-life, or with a logger's faults.

Nothing that is done to a life depends on how long it went on to last, or a model would read that off the copy.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives

LATEST_START = 0.85  # share of a typical life
KNOWN_AGE = 0.25  # of the lives cut to begin in mid-life, besides those that came with their age
OUTAGES = 0.4  # of the damaged lives; the others get a blank


def stretched(lives: Lives, most: float, random: np.random.Generator) -> Lives:
    """Copies in which each life takes up to exp(`most`) times as long, or as short."""
    factor = np.exp(random.uniform(-most, most, len(lives)))
    return replace(
        lives, age=lives.age * factor[lives.life], after=lives.after * factor, entry=lives.entry * factor
    )


def _keeping(lives: Lives, kept: np.ndarray) -> Lives:
    lengths = np.bincount(lives.life[kept], minlength=len(lives))
    return lives.pieces(lengths > 0, np.flatnonzero(kept), lengths[lengths > 0])


def from_mid_life(lives: Lives, typical: float, random: np.random.Generator) -> Lives:
    """Copies whose logs begin in mid-life.

    The start of each log is lost, and with it any life that ended by then. Some keep their true age.
    """
    kept = lives.age >= (random.uniform(0.05, LATEST_START, len(lives)) * typical)[lives.life]
    rest = _keeping(lives, kept)
    lost = rest.age[rest.offsets[:-1]]
    entry = np.where(random.random(len(rest)) < KNOWN_AGE, np.nan_to_num(rest.entry), rest.entry)
    return replace(rest, age=rest.age - lost[rest.life], entry=entry + lost)


def damaged(
    lives: Lives, typical: float, sensors: tuple[str, ...], clock: Clock, random: np.random.Generator
) -> tuple[Lives, np.ndarray]:
    """Copies with a logger's faults.

    Each life gets one kind of fault, about once in a `typical` life. Also returns [readings] the use still to come
    that outages hide from the age. A blank is a stretch without values, of one sensor, some or all. An outage is a
    stretch without readings, in which the unit wore on.
    """
    count, life, outage = len(lives), lives.life, random.random(len(lives)) < OUTAGES
    period = typical * random.uniform(0.7, 1.3, count)
    size = 1 + period * np.exp(random.uniform(np.log(0.02), np.log(0.6), count))
    size[~outage & (random.random(count) < 0.1)] = np.inf  # a sensor that never worked
    inside = (lives.age + (period * random.random(count))[life]) % period[life] < size[life]

    hit = random.random((len(sensors), count)) < random.choice([0, 0, 0.3, 1, 1], count) * np.isfinite(size)
    hit[random.integers(0, len(sensors), count), np.arange(count)] = True
    names = [*sensors, *(name for name in lives.columns if name not in sensors)]
    values = lives.values(names)
    values[: len(sensors)][hit[:, life] & inside & ~outage[life]] = np.nan
    lives = replace(lives, columns=dict(zip(names, values)), row=np.arange(len(life)))

    kept = ~(inside & outage[life]) | (lives.position == 0)
    rest, resumes = _keeping(lives, kept), ~np.roll(kept, 1)[kept]
    gap = np.diff(rest.age, prepend=0) * resumes
    hidden = np.cumsum(gap - clock.use(gap * clock.step))
    hidden -= hidden[rest.offsets[:-1]][rest.life]
    rest = replace(rest, age=rest.age - hidden, after=lives.span - rest.age[rest.last])
    return rest, hidden[rest.last][rest.life] - hidden
