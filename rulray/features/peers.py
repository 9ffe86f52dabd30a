"""What the rest of the fleet reads at each time, such as the weather that no setting records.

A few units stand for all. They are chosen by their names' hashes among those that were read in each slot of time,
so panels from any files join up to the same one.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import safetensors.numpy

from rulray.features.lanes import compiled
from rulray.fleet.records import FleetLevels
from rulray.fleet.rows import stable_hash

MEMBERS, FEWEST = 16, 3  # with fewer, nobody knows which unit is the odd one


@dataclass(frozen=True)
class Panel:
    """The readings of the few units that stand for the fleet.

    Arrays are [pairs of a slot and a unit], in order of both.
    """

    slot: np.ndarray
    unit: np.ndarray  # a hash
    total: np.ndarray  # [pairs, sensors] of the readings less what the settings explain
    count: np.ndarray

    @staticmethod
    def members(slot: np.ndarray, names: np.ndarray, code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the rows that a panel needs, and their units' hashes. `code` [rows] indexes the `names`."""
        hashes = np.array([stable_hash(name) for name in names], np.int64)
        rows = np.flatnonzero(_are_members(slot, np.unique(hashes, return_inverse=True)[1][code]))
        return rows, hashes[code[rows]]

    @classmethod
    def of(cls, slot: np.ndarray, unit: np.ndarray, away: np.ndarray) -> Panel:
        """The panel of some rows, whose readings less what was expected are `away` [rows, sensors]."""
        return cls.join([cls(slot, unit, np.nan_to_num(away), 1.0 * ~np.isnan(away))])

    @classmethod
    def join(cls, panels: Iterable[Panel]) -> Panel:
        slot, unit, total, count = map(np.concatenate, zip(*(vars(panel).values() for panel in panels)))
        rows = np.flatnonzero(_are_members(slot, np.unique(unit, return_inverse=True)[1]))
        rows = rows[np.lexsort((unit[rows], slot[rows]))]
        first = np.flatnonzero(
            (np.diff(slot[rows], prepend=np.nan) != 0) | (np.diff(unit[rows], prepend=-1) != 0)
        )
        sums = (np.add.reduceat(values[rows], first, dtype=float).astype("f4") for values in (total, count))
        return cls(slot[rows[first]], unit[rows[first]], *sums)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Panel:
        return cls(**safetensors.numpy.load(content))

    def levels(self) -> FleetLevels:
        slots, first, sizes = np.unique(self.slot, return_index=True, return_counts=True)
        means, enough = self.total / np.where(self.count > 0, self.count, np.nan), sizes >= FEWEST
        levels = _follow(
            np.ascontiguousarray(means), pd.factorize(self.unit)[0], first[enough], sizes[enough]
        )
        return FleetLevels(slots[enough], levels)


def _are_members(slot: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """[rows] whether the unit's rank is among the lowest in its slot."""
    which, size = pd.factorize(slot)[0], rank.max(initial=0) + 1
    pairs = np.sort(which * size + rank)
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    bounds = np.searchsorted(pairs, size * np.arange(which.max(initial=-1) + 2))
    return np.asarray(which * size + rank <= pairs[np.minimum(bounds[:-1] + MEMBERS, bounds[1:]) - 1][which])


@compiled
def _follow(means: np.ndarray, unit: np.ndarray, first: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[slots, sensors] the median of the members, each less its own offset as far as earlier slots have shown that."""
    levels = np.zeros((len(first), means.shape[1]), np.float32)
    for sensor in range(means.shape[1]):
        offset, seen, level = np.zeros(len(unit)), np.zeros(len(unit)), 0.0
        for slot in range(len(first)):
            values, members = (
                means[first[slot] : first[slot] + sizes[slot], sensor],
                unit[first[slot] :][: sizes[slot]],
            )
            read = ~np.isnan(values)
            known = read & (seen[members] > 0)
            voters = known if known.sum() >= FEWEST else read
            if voters.sum() >= FEWEST:
                level = np.median((values - offset[members])[voters])
                for k in np.flatnonzero(read):
                    seen[members[k]] += 1
                    offset[members[k]] += (values[k] - level - offset[members[k]]) / seen[members[k]]
            levels[slot, sensor] = level
    return levels
