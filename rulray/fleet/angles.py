"""Sensors that read a direction in degrees, where 359 lies next to 1."""

from __future__ import annotations

import re

import numpy as np


def is_angle(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(
        re.fullmatch(r"(wind|w)?dir(ection)?|wd|heading|azimuth|yaw|angle", word, re.I) for word in words
    )


def unwrapped(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The directions on a scale on which they can be averaged.

    Whole turns are added, so that each lies within half a turn of its `group`'s mean direction. A group with a value
    beyond a turn holds something else, and stays as it is.
    """
    turned = np.deg2rad(values)
    sums = (np.bincount(group, np.nan_to_num(part(turned))) for part in (np.sin, np.cos))
    middle = np.rad2deg(np.arctan2(*sums))
    middle = np.where(np.bincount(group, values < 0) > 0, middle, middle % 360)
    beyond = np.bincount(group, np.abs(values) > 360) > 0
    return np.asarray(values + 360 * np.round((middle[group] - values) / 360) * ~beyond[group])
