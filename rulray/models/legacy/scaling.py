"""Raw readings, facts and alarms to the inputs of formats 1 and 2."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rulray.core.stored import Array
from rulray.features.covariates import Covariates
from rulray.features.facts import Fact
from rulray.features.kernel import ABSENT, IMPOSSIBLE, JUMPED, STUCK
from rulray.features.scaling import Scaler
from rulray.fleet.lives import Lives
from rulray.models.legacy import cleaning
from rulray.models.legacy.limits import StoredLimits

GRID = 2.0**10  # values were rounded to this


class Scaled(NamedTuple):
    """Readings after scaling and cleaning. Arrays are [sensors, readings]."""

    z: np.ndarray  # what the model sees
    flags: np.ndarray
    read: np.ndarray  # plain z-scores of every value that was logged

    def flagged(self, flag: int) -> np.ndarray:
        return np.asarray(self.flags & flag > 0)


@dataclass(frozen=True)
class RankedFact(Fact):
    quantiles: tuple[float, ...] = ()  # of a number, among the training units

    def channels(self, values: np.ndarray) -> np.ndarray:
        """The fact as input channels [channels, units]; 0 where it is unknown."""
        if self.levels:
            return np.asarray(values == np.arange(len(self.levels))[:, None])
        knots, index = np.unique(self.quantiles, return_inverse=True)
        places = np.bincount(index, np.linspace(-1.5, 1.5, len(index))) / np.bincount(index)
        return np.nan_to_num(np.interp(values, knots, places))[None]


@dataclass(frozen=True)
class StoredCovariates(Covariates):
    facts: tuple[RankedFact, ...] = ()
    components: tuple[str, ...] = ()

    def channels(self, lives: Lives) -> np.ndarray:
        """float32 [channels, readings]"""
        rows = [lives.component[lives.life] == name for name in self.components]
        columns = self.values(lives, np.arange(len(lives.time)))
        if facts := columns[: len(self.facts)]:
            each = np.vstack([fact.channels(values) for fact, values in zip(self.facts, facts)])
            rows = [np.isnan(facts).mean(0), *each, *rows]
        return np.array([*rows, *columns[len(facts) :]], np.float32).reshape(-1, len(lives.time))


@dataclass(frozen=True)
class StoredScaler(Scaler):
    can_stick: Array  # [sensors] 1 unless long runs of one value are normal for it
    precision: Array  # [sensors, sensors] inverse covariance of the z-scores
    low: Array  # [sensors] the z-scores seen in training
    high: Array
    # [3, sensors] the centre, width and height of an asinh scale. None in format 1, which fills and clips instead.
    compression: Array | None = None
    context: StoredCovariates = StoredCovariates()
    limits: StoredLimits | None = None  # None in format 1

    def transform(self, lives: Lives) -> Scaled:
        raw, position = lives.values(self.columns.sensors), lives.position
        read = self.z_scores(raw, lives)
        z = read.copy()
        if self.limits is None or self.compression is None:
            stuck = cleaning.stuck(raw, position) & (self.can_stick[:, None] > 0)
            z[stuck], margin = np.nan, 0.25 * (self.high - self.low) + 1
            far = (z < (self.low - margin)[:, None]) | (z > (self.high + margin)[:, None])
            flags = (ABSENT * np.isnan(z) + STUCK * stuck + IMPOSSIBLE * far).astype(np.uint8)
            return Scaled(cleaning.clean(z, position, self.precision), flags, read)
        impossible, frozen = self.limits.impossible(raw, z), self.limits.frozen(raw, position)
        z[impossible] = z[frozen] = np.nan
        leap, jumped = self.limits.jumps(z, position)
        z[leap] = np.nan
        flags = np.isnan(z).view(np.uint8)
        flags[cleaning.stuck_among(raw, position, frozen)] |= STUCK
        flags[impossible] |= IMPOSSIBLE
        flags[jumped] |= JUMPED
        centre, width, height = self.compression.astype(np.float32)[..., None]
        return Scaled(
            np.rint(np.arcsinh((z - centre) * (1 / width)) * (height * GRID)) * (1 / GRID), flags, read
        )
