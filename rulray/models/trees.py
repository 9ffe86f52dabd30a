"""Boosted trees: the risk of failing soon, and how a unit will fail."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rulray.core.stored import Array

if TYPE_CHECKING:
    import lightgbm


@dataclass(frozen=True)
class Trees:
    text: str  # LightGBM's format, which holds no code

    @cached_property
    def booster(self) -> lightgbm.Booster:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.booster.predict(inputs, raw_score=True, num_threads=1))


@dataclass(frozen=True)
class RiskTrees:
    """The trees as an estimator of the survival curve.

    Each set of trees gives the log of the mean hazard up to about its horizon. The curve runs through those.
    """

    horizons: tuple[float, ...]  # steps
    sets: tuple[Trees, ...]

    def below(self, inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
        place = np.log(np.maximum(times, 1e-9))
        shares = np.array(
            [np.interp(place, np.log(self.horizons), row) for row in np.eye(len(self.sets))], np.float32
        )
        scores = np.stack([trees.scores(inputs) - np.log(h) for trees, h in zip(self.sets, self.horizons)], 1)
        return np.asarray(-np.expm1(-np.exp(scores.astype(np.float32) @ shares) * times.astype(np.float32)))


@dataclass(frozen=True)
class Modes:
    """The trees' scores, tempered by how common each failure mode is."""

    names: tuple[str, ...]
    shares: Array  # [modes] of the failures
    trees: Trees | None = None
    sharpness: float = 0.0  # the factor on the trees' scores, which add to the logarithms of the shares

    def chances(self, inputs: np.ndarray) -> np.ndarray:
        """[readings, modes] the chance of each way of failing."""
        return self.tempered(
            self.trees.scores(inputs) if self.trees else np.zeros((len(inputs), len(self.names)))
        )

    def tempered(self, scores: np.ndarray) -> np.ndarray:
        odds = self.shares * np.exp(self.sharpness * (scores - scores.max(1, keepdims=True)))
        return np.asarray(odds / odds.sum(1, keepdims=True))
