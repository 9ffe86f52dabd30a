"""A model's answers at some readings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rulray.models.curve import LEVELS


@dataclass(frozen=True)
class Estimate:
    """[readings], in the clock's unit of RUL."""

    rul: np.ndarray
    low: np.ndarray
    high: np.ndarray
    at_least: np.ndarray  # more likely than not, the life left is the cap or more
    failure_probability: np.ndarray | None  # within the horizon, if one was given
    quantiles: np.ndarray  # [readings, LEVELS] when each chance of failure is reached, or else the cap

    @classmethod
    def unknown(cls, count: int, horizon: float | None) -> Estimate:
        empty, quantiles = np.full(count, np.nan), np.full((count, len(LEVELS)), np.nan)
        return cls(empty, empty, empty, np.zeros(count, bool), empty if horizon else None, quantiles)

    @classmethod
    def join(cls, parts: Iterable[Estimate], order: np.ndarray | slice = slice(None)) -> Estimate:
        each = zip(*(vars(part).values() for part in parts))
        figures: list[Any] = [None if of[0] is None else np.concatenate(of)[order] for of in each]
        return cls(*figures)

    def ended(self, where: np.ndarray) -> Estimate:
        """With no life left at the readings `where` [readings] is true."""
        left, chance = ~where, self.failure_probability
        times = (self.rul * left, self.low * left, self.high * left, self.at_least & left)
        return Estimate(
            *times, None if chance is None else np.maximum(chance, where), self.quantiles * left[:, None]
        )

    def columns(self) -> dict[str, np.ndarray]:
        columns = {"rul": self.rul, "rul_low": self.low, "rul_high": self.high, "at_least": self.at_least}
        if self.failure_probability is not None:
            columns["failure_probability"] = self.failure_probability
        return columns
