"""How a unit will fail: boosted trees on the summary of its history, tempered by how common each mode is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.core.stored import Array
from rulray.models.legacy.companions import Summary, Trees


@dataclass(frozen=True)
class ModeTrees:
    names: tuple[str, ...]
    shares: Array  # [modes] of the failures
    trees: Trees | None = None
    sharpness: float = 0.0  # the factor on the trees' scores, which add to the logarithms of the shares

    @property
    def groups(self) -> set[str]:
        return {"age_now", *(self.trees.groups if self.trees else ())}

    def chances(self, summary: Summary) -> np.ndarray:
        """[readings, modes] the chance of each way of failing."""
        none = np.zeros((len(summary["age_now"]), len(self.names)))
        return self.tempered(self.trees.predict(summary) if self.trees else none)

    def tempered(self, scores: np.ndarray) -> np.ndarray:
        odds = self.shares * np.exp(self.sharpness * (scores - scores.max(1, keepdims=True)))
        return np.asarray(odds / odds.sum(1, keepdims=True))
