"""Weighted examples from batches of lives: all the failures, and as much of the rest as helps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import safetensors.numpy

from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.features.lanes import soft_log
from rulray.features.state import Tracker
from rulray.fleet.lives import Lives
from rulray.fleet.rows import stable_hash
from rulray.models.design import Design
from rulray.models.judge import Outcomes
from rulray.models.pretrained.references import MOST_CENSORED, life_means
from rulray.training import copies
from rulray.training.fingerprints import life_fingerprints

LOGGED, STRETCHED, MID_LIFE, DAMAGED = range(4)  # kinds of example
FEWEST_EXAMPLES, EXAMPLES_A_FAILURE = 32_000, 100
MANY_FAILURES = 5000  # beyond which more examples of each teach ever less
MOST_COPIES, COPIED_FAILURES = 16, 1600  # lives are copied until about so many have failed
FEWEST_LOGGED = 0.2  # the share of examples that come from lives as they were logged
MID_LIFE_WEIGHT = 0.7  # most logs do begin at the beginning
FORGOTTEN = 0.4  # of the damaged lives: their unit's facts are unknown
NEAR, NEAREST = 0.1, 0.01  # of the median life: within these, readings before a failure are drawn ever closer
SHARD_VALUES = 4_000_000  # of the readings behind one file of examples
MOST_WINDOW_VALUES = 100_000_000  # a long window leaves room for fewer examples


@dataclass(frozen=True)
class Examples:
    """Training examples; arrays are [examples]. Times are in steps."""

    inputs: np.ndarray  # [examples, columns]
    to_end: np.ndarray  # until the failure, or for a survivor until it was last seen
    failed: np.ndarray
    weight: np.ndarray  # undoes the uneven drawing
    kind: np.ndarray
    life: np.ndarray  # a number for each, which its copies share
    fold: np.ndarray
    mode: np.ndarray  # a hash of the failure mode; 0 if none is known

    def __len__(self) -> int:
        return len(self.to_end)

    def __getitem__(self, which: np.ndarray | slice) -> Examples:
        return Examples(*(array[which] for array in vars(self).values()))

    @classmethod
    def join(cls, shards: Sequence[Examples]) -> Examples:
        return cls(*map(np.concatenate, zip(*(vars(shard).values() for shard in shards))))

    @classmethod
    def read(cls, url: str) -> Examples:
        return cls(**safetensors.numpy.load(Location(url).read_bytes()))

    def outcomes(self) -> Outcomes:
        return Outcomes(self.life, self.to_end.astype(float), self.failed, self.weight.astype(float))


@dataclass(frozen=True)
class Shard:
    """A file of examples, and what else training needs of their lives."""

    url: str
    count: int
    # fold, failed, span, readings, mode, fingerprint; and means, for the pretrained network.
    lives: pd.DataFrame


@dataclass(frozen=True)
class Sampler:
    """Draws the examples. Each batch of lives is sampled by itself, at rates that suit the whole fleet."""

    config: TrainConfig  # with its defaults
    design: Design
    tracker: Tracker
    folds: pd.Series  # by unit
    failures: int
    totals: tuple[float, float]  # of `_interest`, over the censored lives and the failed ones
    with_means: bool

    @staticmethod
    def totals_for(lives: pd.DataFrame, life: float) -> tuple[float, float]:
        """The totals that set the rates, from a survey's lives, whose readings are taken to be evenly spaced."""
        nearest, steps = NEAREST * life + 1, lives.span - lives.after + 1
        extra = NEAR * life * np.log1p(steps / (lives.after + nearest - 0.5)) / steps
        return float(lives.readings[~lives.failed].sum()), float(
            (lives.readings * (1 + extra))[lives.failed].sum()
        )

    def _interest(self, lives: Lives) -> np.ndarray:
        """[readings] each one's share of all examples. Failed lives get at least half."""
        (censored, failed), life = self.totals, self.design.life
        boost = max(censored / max(failed, 1e-9), 1)
        near = boost * (1 + NEAR * life / (lives.remaining + NEAREST * life + 1))
        return np.where(lives.failed[lives.life], near, 1) / (censored + boost * failed)

    @cached_property
    def _copies(self) -> float:
        """The mean number of copies of each life."""
        return float(np.clip(COPIED_FAILURES / self.failures, 0.5, MOST_COPIES))

    @cached_property
    def _count(self) -> float:
        count = (
            FEWEST_EXAMPLES + EXAMPLES_A_FAILURE * self.failures / (1 + self.failures / MANY_FAILURES) ** 0.5
        )
        layout = self.design.layout
        return float(min(count, MOST_WINDOW_VALUES / len(layout.names)) if layout.window else count)

    def write(self, lives: Lives, folder: Location) -> list[Shard]:
        """Write one batch's examples as a shard.

        A shard is named for its first reading, so a task that runs twice writes the same files.
        """
        lives = lives.select(~lives.blank & (self.folds.index.get_indexer(lives.unit) >= 0))
        shards = []
        for batch in (
            lives.batches(SHARD_VALUES // len(self.tracker.scaler.columns.sensors)) if len(lives) else ()
        ):
            key = stable_hash(f"{batch.unit[0]} {batch.time[0]} {batch.component[0]}")
            file, count = folder / f"{key:012x}.safetensors", 0
            if self.failures:
                examples = Examples.join(
                    list(self._examples(batch, np.random.default_rng([self.config.seed, key])))
                )
                file.write_bytes(safetensors.numpy.save(vars(examples)), durable=False)
                count = len(examples)
            shards.append(Shard(file.url, count, self._table(batch)))
        return shards

    def _examples(self, lives: Lives, random: np.random.Generator) -> Iterator[Examples]:
        """Yields the examples of each kind.

        Those of lives as they were logged come first, and depend on no setting, so trials are judged alike.
        """
        config, sensors = self.config, self.tracker.scaler.columns.sensors
        logged = max(1 / (1 + self._copies), FEWEST_LOGGED)
        yield self._drawn(lives, LOGGED, logged * self._count, random)
        shares = {MID_LIFE: config["midlife"], DAMAGED: config["damage"]}
        shares[STRETCHED] = max(1 - logged - sum(shares.values()), 0)
        for kind, share in shares.items():
            wanted = self._copies * share / (1 - logged)
            times = np.floor(wanted + random.random(len(lives))).astype(int)
            for copy in range(times.max()):
                some, hidden = copies.stretched(lives.select(times > copy), config["stretch"], random), None
                if kind == MID_LIFE:
                    some = copies.from_mid_life(some, self.design.life, random)
                elif kind == DAMAGED:
                    some, hidden = copies.damaged(some, self.design.life, sensors, self.tracker.clock, random)
                yield self._drawn(some, kind, share * self._count / wanted, random, hidden)

    def _drawn(
        self,
        lives: Lives,
        kind: int,
        count: float,
        random: np.random.Generator,
        hidden: np.ndarray | None = None,
    ) -> Examples:
        """Evenly spaced examples, as many as would make `count` of the whole fleet. `hidden` use is still to come."""
        chance = np.minimum(count * self._interest(lives), 1)
        taken = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + random.random()), prepend=0) > 0)
        layout, life = self.design.layout, lives.life[taken]
        inputs = layout.inputs(self.tracker.advance(lives, taken), lives, taken)
        if kind == DAMAGED:
            inputs[(random.random(len(lives)) < FORGOTTEN)[life], layout.facts] = np.nan
        weight = count / chance[taken] * (MID_LIFE_WEIGHT if kind == MID_LIFE else 1) / self._count
        to_end = lives.remaining[taken] + (0 if hidden is None else hidden[taken])
        modes, names = pd.factorize(lives.mode)
        identity = pd.util.hash_array(lives.unit) ^ pd.util.hash_array(lives.began)
        return Examples(
            inputs,
            to_end.astype(np.float32),
            lives.failed[life],
            weight.astype(np.float32),
            np.full(len(taken), kind, np.int8),
            identity.view(np.int64)[life],
            self.folds.reindex(lives.unit).to_numpy(np.int8)[life],
            np.array([stable_hash(name) if name else 0 for name in names])[modes[life]],
        )

    def _table(self, lives: Lives) -> pd.DataFrame:
        table = pd.DataFrame({name: getattr(lives, name) for name in ("failed", "span", "mode")})
        table["fold"], table["readings"] = self.folds.reindex(lives.unit).to_numpy(), lives.lengths
        table["fingerprint"] = life_fingerprints(lives, self.tracker.scaler)
        if self.with_means:
            longest = table.span[~table.failed].nlargest(2 * MOST_CENSORED).index
            shown = table.index[table.failed].union(longest)
            table["means"] = pd.Series(
                [self._means(lives.select(np.array([life]))) for life in shown], shown, object
            )
        return table

    def _means(self, life: Lives) -> np.ndarray:
        sensors = list(self.design.layout.indices)
        centre, width, height = self.tracker.limits.compression[:, sensors, None]
        z = height * soft_log((self.tracker.measure(life).z[sensors] - centre) / width)
        return life_means(z, life.age, life.span[0])
