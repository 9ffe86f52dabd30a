"""Knowing a life again that a model was trained on: under any name, grown longer, or cut shorter.

A fingerprint is a hash of a life's readings up to its 8th, 16th, 32nd, ... change. Counters that rest at zero
make many lives begin alike, so the one that is stored covers at least a quarter of its life's changes.
"""

from __future__ import annotations

import base64
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from rulray.features.scaling import Scaler
from rulray.fleet.lives import Lives

FEWEST_CHANGES = 8


def _reading_hashes(lives: Lives, scaler: Scaler) -> np.ndarray:
    values = np.nan_to_num(lives.values(scaler.columns.sensors)).astype(np.float32)
    return pd.util.hash_pandas_object(pd.DataFrame(values.T), index=False).to_numpy()


def _fingerprints(lives: Lives, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """All of them in order, at least one a life, and the life of each."""
    hashes, first = _reading_hashes(lives, scaler), lives.offsets[:-1]

    def within_life(values: np.ndarray) -> np.ndarray:
        total = np.cumsum(values)
        return total - (total - values)[first][lives.life]

    changed = (hashes != np.roll(hashes, 1)) | (lives.position == 0)
    changes = within_life(changed.astype(np.int64))
    so_far = within_life(pd.util.hash_array(hashes + lives.position.astype(np.uint64)))
    taken = changed & (changes >= FEWEST_CHANGES) & (changes & (changes - 1) == 0)
    # A life in which hardly anything changes can be told from others only by its name.
    still = changes[lives.last] < FEWEST_CHANGES
    so_far[lives.last[still]] += pd.util.hash_array(np.asarray(lives.unit[still], object))
    taken[lives.last[still]] = True
    return so_far[taken].view(np.int64), lives.life[taken]


def life_fingerprints(lives: Lives, scaler: Scaler) -> np.ndarray:
    """[lives] the one to store: each life's last but one."""
    prints, life = _fingerprints(lives, scaler)
    first, stop = (np.searchsorted(life, np.arange(len(lives)), side) for side in ("left", "right"))
    return prints[np.maximum(stop - 2, first)]


def packed(fingerprints: np.ndarray) -> str:
    """For a model's record: 11 characters a life."""
    return base64.b64encode(np.unique(fingerprints).astype("<i8").tobytes()).decode()


@lru_cache(maxsize=4)
def _unpacked(stored: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(stored), "<i8")


def was_trained_on(lives: Lives, scaler: Scaler, training: dict[str, Any]) -> np.ndarray:
    """[lives] whether each was trained on, given a model's record of training."""
    stored = training["fingerprints"]
    if isinstance(stored, str):
        prints, life = _fingerprints(lives, scaler)
        rising = _unpacked(stored)
        known = np.searchsorted(rising, prints) < np.searchsorted(rising, prints, side="right")
        return np.bincount(life[known], minlength=len(lives)) > 0
    # Format 1 listed hashes of the first three readings. One that lives share proves nothing.
    start = lives.ends(3, 0)
    prints = np.add.reduceat(_reading_hashes(start, scaler), start.offsets[:-1]) >> np.uint64(16)
    return np.isin(prints.astype(np.int64), stored) & ~pd.Index(prints).duplicated(keep=False)
