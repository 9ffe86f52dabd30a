"""Searching rows that are in order of a group, and within it of a value."""

from __future__ import annotations

import numpy as np


def count_up_to(
    groups: np.ndarray, values: np.ndarray, group: np.ndarray, value: np.ndarray, inclusive: bool = True
) -> np.ndarray:
    """For each `group` and `value`, the rows that come before it, or are equal to it if that is `inclusive`."""
    distinct, rank = np.unique(values, return_inverse=True)
    width, place = len(distinct) + 1, np.searchsorted(distinct, value, "right" if inclusive else "left")
    return np.searchsorted(groups.astype(np.int64) * width + rank, group.astype(np.int64) * width + place)
