"""What to train, and on what."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from rulray.core.settings import TrainConfig
from rulray.features.covariates import Covariates
from rulray.features.inputs import InputLayout
from rulray.features.lifetimes import median_life
from rulray.features.normal import Normal
from rulray.features.state import SLOWEST, Filters, Tracker
from rulray.models.calibration import FEWEST_UNITS
from rulray.models.design import Design, spec_of, with_defaults
from rulray.models.ensemble import Ensemble
from rulray.models.layers import Network, Shape
from rulray.models.weibull import AgeAndFacts
from rulray.training.examples import MANY_FAILURES, Examples, Sampler, Shard

FEWEST_FAILURES = 4  # for a network trained from scratch to add anything to the pretrained one
ENOUGH_FAILURES = 30  # for it to need the pretrained one no more
MOST_STRETCH = 0.22
SCALE_EXAMPLES = 8000  # from which a network's inputs get their scales
# The default network and its training, for up to SMALL failures. Beyond that they grow.
SMALL, CHANNELS, BATCH_SIZE, STEPS = 200, 24, 128, 1600


@dataclass(frozen=True)
class Task:
    """All that is needed to train on one fleet, or on one part of its machines."""

    given: TrainConfig
    config: TrainConfig  # with every setting that the network or the data decides
    design: Design
    tracker: Tracker
    lives: pd.DataFrame  # a survey's, with their folds; none that is left out
    shards: tuple[Shard, ...] = ()
    normal: Normal | None = None
    by_facts: AgeAndFacts | None = None  # for units that have no readings
    base: tuple[Network, float] | None = (
        None  # whose weights it starts from, and how much longer lives are here
    )
    afresh: tuple[str, ...] = ()  # names of parameters that start at random all the same
    frozen: tuple[str, ...] = ()  # and of those that stay as they start
    notes: dict[str, object] = field(default_factory=dict)  # for the record of training

    @classmethod
    def for_lives(
        cls, given: TrainConfig, lives: pd.DataFrame, tracker: Tracker, covariates: Covariates,
        sensors: tuple[int, ...], cap: float,
    ) -> Task:  # fmt: skip
        """The task for a survey's lives.

        `sensors` are the indices of those that the estimators read, and `cap` is in steps.
        """
        span, failed = lives.span.to_numpy(), lives.failed.to_numpy()
        life, size = max(median_life(span, failed), 1.0), max(failed.sum() / SMALL, 1)
        density = max((lives.readings - 1).sum(), 1) / max(span.sum(), 1.0)
        # Where lives are all about as long, their age is good evidence, which stretching them would blur.
        spread = np.log1p(span[failed]).std() if failed.any() else 0
        from_data = TrainConfig(
            sequence_length=int(np.clip(round(SLOWEST * life * density), 6, 10**9)),
            channels=8 * round(CHANNELS * min(size, 100) ** 0.12 / 8),
            batch_size=32 * round(BATCH_SIZE * min(size, 1000) ** 0.15 / 32),
            stretch=round(float(np.clip(2 * (spread - 0.11), 0, MOST_STRETCH) / size), 3),
        )
        config, spec = from_data.changed(**with_defaults(given).given()), spec_of(given.model)
        filters = Filters.for_life(life, None if spec.windowed else config["sequence_length"] / density)
        if spec.windowed:
            filters = replace(filters, window=config["sequence_length"], smoothing=config["smoothing"])
        names = tuple(tracker.scaler.columns.sensors[index] for index in sensors)
        shape = Shape(config["members"], config["channels"], config["kernel_size"], 1, config["dropout"])
        after = lives.after[lives.failed].to_numpy()
        whole_steps = 2 * np.isclose(after, after.round(), 0, 1e-3).sum() >= len(after)
        layout = InputLayout(names, sensors, covariates, filters.window)
        design = Design(given.model, shape, layout, cap, life, bool(whole_steps))
        return cls(given, config, design, replace(tracker, filters=filters), lives)

    def bare(self) -> Ensemble:
        """The ensemble with no estimator yet."""
        return Ensemble(self.design, replace(self.tracker, normal=self.normal), by_facts=self.by_facts)

    def sampler(self) -> Sampler:
        folds = self.lives.groupby("unit").fold.first()
        totals = Sampler.totals_for(self.lives, self.design.life)
        return Sampler(
            self.config, self.design, self.tracker, folds, self.failures, totals, self.uses_pretrained
        )

    def steps(self, workers: int = 1) -> int:
        """How many steps to train.

        By default the failures set the length: a network that trains long on few only learns them by heart.
        """
        if self.config.steps or self.config.epochs:
            return self.config.steps or self.config["epochs"] * self.steps_per_epoch(workers)
        # More workers mean larger batches, but a network needs a certain number of steps all the same.
        return round(STEPS * max(max(self.failures / SMALL, 1) ** 0.3 / workers, 1 / min(workers, 1.5)))

    def steps_per_epoch(self, workers: int = 1) -> int:
        examples = min(sum(shard.count for shard in self.shards), self.lives.readings.sum())
        return int(np.ceil(examples / self.config["batch_size"] / workers))

    @cached_property
    def failures(self) -> int:
        return int(self.lives.failed.sum())

    @property
    def judged_failures(self) -> int:
        """How many failures are worth their time in checking a model and in setting the few numbers of its
        calibration.
        """
        return round(min(self.failures, MANY_FAILURES * (self.failures / MANY_FAILURES) ** 0.2))

    @cached_property
    def failed_units(self) -> int:
        return int(self.lives.unit[self.lives.failed].nunique())

    @property
    def holds_out(self) -> bool:
        """Whether some failure can be judged by what was learnt from another."""
        folds = self.lives.fold[self.lives.failed]
        return bool(folds.nunique() > 1 and (folds >= 0).any())

    @property
    def has_network(self) -> bool:
        worthwhile = self.failures >= FEWEST_FAILURES or self.base is not None or self.design.spec.windowed
        return self.holds_out and worthwhile and not self.tracker.scaler.columns.no_sensors

    @property
    def uses_trees(self) -> bool:
        """Whether boosted trees join the network.

        Where many lives have failed, and most do, they add nothing to the network.
        """
        rare = self.failures < max(ENOUGH_FAILURES, len(self.lives) / 2)
        return rare and self.has_network and not self.design.spec.windowed

    @property
    def uses_pretrained(self) -> bool:
        few = self.failures < ENOUGH_FAILURES or self.failed_units < FEWEST_UNITS
        return few and self.failures > 0 and not self.design.spec.windowed

    @property
    def cap(self) -> float:
        """The cap in the clock's unit of RUL."""
        return round(self.design.cap * self.tracker.clock.units_per_step, 9)

    def examples(self) -> Examples:
        return Examples.join([Examples.read(shard.url) for shard in self.shards])

    def about(self, count: int, skipping: int | None = None) -> Examples:
        """About so many examples from all over the fleet, less those of the kind that it is `skipping`."""
        every = max(round(sum(shard.count for shard in self.shards) / count), 1)
        shards = (Examples.read(shard.url) for shard in self.shards)
        return Examples.join([shard[np.flatnonzero(shard.kind != skipping)[::every]] for shard in shards])

    def network(self) -> Network:
        """The network as training begins."""
        torch.manual_seed(self.config.seed)
        network, some = self.design.network(), self.about(SCALE_EXAMPLES)
        network.fit_scales(
            some.inputs, np.minimum(some.to_end + self.design.whole_steps / 2, self.design.cap)
        )
        if self.base:
            weights = network.carried_over(*self.base)
            network.load_state_dict(
                {name: weights[name] for name in weights.keys() - set(self.afresh)}, False
            )
        for name, parameter in network.named_parameters():
            parameter.requires_grad = name not in self.frozen
        return network


def default_cap(lives: pd.DataFrame, units_per_step: float) -> float:
    """In the unit of RUL: as far as the longest life seen, or further if there are few. Rounded up to two figures."""
    failures = lives.failed.sum()
    margin = 1 + 1 / failures if 0 < failures < FEWEST_UNITS else 1
    longest = max(lives.span.max(), 2) * margin * units_per_step
    size = 10 ** (np.floor(np.log10(longest)) - 1)
    return float(f"{np.ceil(longest / size - 1e-9) * size:.2g}")
