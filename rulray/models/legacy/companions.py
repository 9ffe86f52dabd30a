"""The network's companions: boosted trees and nearest neighbours, which read a summary of each history.

They err in other ways than the network does, so a blend with them beats any one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rulray.core.stored import Array
from rulray.models.legacy.inputs import FeatureSet
from rulray.models.legacy.series import Runs

if TYPE_CHECKING:
    import lightgbm

Summary = dict[str, np.ndarray]  # [readings, channels] of each group of inputs
DOUBTS = ("blanks", "outages")


def summarise(features: FeatureSet, runs: Runs, groups: set[str]) -> Summary:
    return {name: features.values(runs, name)[:, -1].cpu().numpy() for name in groups}


def joined(parts: list[Summary]) -> Summary:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def columns(summary: Summary, groups: tuple[str, ...], chosen: np.ndarray | None = None) -> np.ndarray:
    x = np.hstack([summary[name] for name in groups])
    return x if chosen is None else x[:, chosen.astype(int)]


def doubts(summary: Summary, outlived: np.ndarray) -> np.ndarray:
    """How doubtful each history is [readings, DOUBTS].

    A unit that has `outlived` the training fleet is as doubtful as one with blanks.
    """
    return np.column_stack([np.maximum(summary["blanks"][:, 0], outlived), summary["outages"][:, 0]])


def divisor(summary: Summary, by_age: bool) -> np.ndarray:
    """What the trees' answer is a multiple of.

    Trees cannot answer beyond what they saw, but life as a multiple of age carries over to longer lives.
    """
    return summary["age_now"][:, 0] + 1 if by_age else np.ones(len(summary["age_now"]))


@dataclass(frozen=True)
class Trees:
    groups: tuple[str, ...]
    text: str  # LightGBM's format, which holds no code
    inputs: Array | None = field(default=None, kw_only=True)  # indices of the summary's columns, if not all

    @cached_property
    def booster(self) -> lightgbm.Booster:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    def predict(self, summary: Summary) -> np.ndarray:
        x = columns(summary, self.groups, self.inputs)
        return np.asarray(self.booster.predict(x, raw_score=True, num_threads=1))


@dataclass(frozen=True)
class LifeTrees(Trees):
    """Trees that give the square root of the life left, so that errors near failure count too."""

    by_age: bool

    def predict(self, summary: Summary) -> np.ndarray:
        return np.maximum(super().predict(summary), 0) ** 2 * divisor(summary, self.by_age)


@dataclass(frozen=True)
class Neighbours:
    """The life that was left at similar readings of the training units, corrected for what differs."""

    groups: tuple[str, ...]
    floor: float  # added to a life before its logarithm is taken
    chosen: Array  # [inputs] indices of the summary's columns
    centre: Array  # [inputs]
    spread: Array
    relevance: Array  # [inputs] what a difference adds to the distance
    slope: Array  # [inputs] and what it does to the logarithm of life
    examples: Array  # [examples, inputs], already scaled
    life: Array  # [examples]

    def predict(self, summary: Summary) -> np.ndarray:
        x = np.clip(
            np.arcsinh((columns(summary, self.groups, self.chosen) - self.centre) / self.spread), -3, 3
        )
        places, lives = self.examples * self.relevance, []
        level = (self.life + self.floor) * np.exp(-self.examples @ self.slope)
        for some in np.array_split(x, len(x) // 128 + 1):
            nearness = 2 * (some * self.relevance) @ places.T - np.square(places).sum(1)
            weights = np.exp(np.maximum(nearness - nearness.max(1, keepdims=True), -30))
            lives.append(weights @ level / weights.sum(1) * np.exp(some @ self.slope))
        return np.concatenate(lives) - self.floor


@dataclass(frozen=True)
class Companions:
    risk: Trees | None = None  # gives the logarithm of the hazard in the near future
    lives: tuple[LifeTrees | Neighbours, ...] = ()  # each gives the life left, as a share of the cap

    @property
    def groups(self) -> set[str]:
        return {name for part in (self.risk, *self.lives) if part for name in part.groups} | {
            *DOUBTS,
            "age_now",
        }

    def predict(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        """The risk score [readings], and the lives [readings, len(lives)]."""
        count = len(summary["age_now"])
        lives = np.reshape([part.predict(summary) for part in self.lives], (len(self.lives), count)).T
        return self.risk.predict(summary) if self.risk else np.zeros(count), np.clip(lives, 0, 1)
