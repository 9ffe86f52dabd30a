"""A trained model: everything that turns lives into remaining useful life."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from rulray.core.errors import RulrayError
from rulray.core.settings import TrainConfig
from rulray.features import cleaning
from rulray.features.lifetimes import unread_steps
from rulray.features.scaling import Scaled, Scaler
from rulray.features.series import Series
from rulray.fleet.clock import Clock
from rulray.fleet.failures import Limit
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns
from rulray.models.age import AgeCurve
from rulray.models.calibration import Calibration, Opinions, mixed
from rulray.models.companions import Companions, Summary, doubts, joined, summarise
from rulray.models.curve import Curve
from rulray.models.design import Design
from rulray.models.estimate import Estimate
from rulray.models.layers import Network
from rulray.models.modes import Modes
from rulray.models.pretrained.examples import Examples
from rulray.models.pretrained.network import PretrainedNetwork
from rulray.models.tail_levels import TailLevels
from rulray.readers.layout import Layout

BUILT = {"cpu": 1_500_000, "cuda": 50_000_000}  # input values that are made at once
# Positions in one call of the network, which then fit the CPU's cache.
RUN = {"cpu": 4_000, "cuda": 1_000_000}
ANSWERS = {"cpu": 1_000, "cuda": 100_000}  # whose curves are worked out at once
RECENT = 10  # readings that a status looks at


@dataclass(frozen=True)
class Description:
    """A model without its weights: the content of model.json."""

    settings: TrainConfig
    design: Design
    scaler: Scaler
    calibration: Annotated[Calibration | TailLevels, Field(discriminator="kind")]
    clock: Clock
    layout: Layout
    training: dict[str, Any] = field(default_factory=dict, repr=False)  # its history, and what was left out
    age_curve: AgeCurve | None = field(default=None, repr=False)
    companions: Companions = field(default=Companions(), repr=False)
    examples: Examples | None = field(default=None, repr=False)  # what the pretrained network is shown
    pretrained_weight: float = 0.0
    limits: tuple[Limit, ...] = ()  # reaching one counted as a failure
    modes: Modes | None = field(default=None, repr=False)
    # By component. They share the network and the scaling, and each gives the answers for its own lives.
    parts: dict[str, Description] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Model(Description):
    network: Network | None = field(kw_only=True, repr=False)  # None with too few failures to train one
    pretrained: PretrainedNetwork | None = field(kw_only=True, default=None, repr=False)
    id: str = field(kw_only=True, default="unsaved")  # changes whenever the answers can
    location: str | None = field(kw_only=True, default=None)  # where it was loaded from or saved
    search_files: dict[str, bytes] = field(kw_only=True, default_factory=dict, repr=False)  # saved beside it

    @property
    def columns(self) -> Columns:
        return self.scaler.columns

    @property
    def gives_rul(self) -> bool:
        """A model that has seen no failure gives only health, onset and a ranking."""
        return self.network is not None or self.examples is not None

    @property
    def gives_interval(self) -> bool:
        return self.calibration.is_informed or self.examples is not None

    @property
    def kind(self) -> str:
        return self.design.model if self.network else "pretrained" if self.examples else "health"

    @property
    def rests_on(self) -> str:
        """In words for the user."""
        if self.examples is None:
            return (
                "real lives alone"
                if self.network
                else "how far each unit's sensors have moved from its own early life"
            )
        pretrained = (
            "a network pretrained on simulated fleets, which compares each unit with this fleet's lives"
        )
        if self.network is None:
            return pretrained
        weight = self.pretrained_weight
        return f"a network trained on real lives ({1 - weight:.0%}), and {pretrained} ({weight:.0%})"

    @property
    def cap(self) -> float:
        """In the clock's unit of RUL."""
        return round(self.design.cap * self.clock.units_per_step, 9)

    @property
    def window(self) -> tuple[int, int]:
        """The first and the last readings of a life that its latest RUL rests on, if no value is missing."""
        features = self.design.features
        head, tail = map(max, features.window, self.examples.memory if self.examples else (0, 0))
        return head, max(tail, RECENT) + cleaning.smoothing_span(features.smoothing)

    @property
    def memory(self) -> tuple[int, int]:
        """The first and the last readings of a life that its latest row can depend on."""
        if self.parts:
            heads, tails = zip(*(self.of_part(name).memory for name in self.parts))
            return max(heads), max(tails)
        features, (head, tail) = self.design.features, self.window
        carried = features.window[1] - 1 + features.carry + cleaning.smoothing_span(features.smoothing)
        return head, max(tail, carried) + cleaning.LOOKBACK

    def of_part(self, name: str) -> Model:
        """The model that answers for one component; this one if it has none."""
        if not self.parts:
            return self
        if (part := self.parts.get(name)) is None:  # it was never seen running
            return replace(self, parts={}, network=None, examples=None)
        return replace(self, **vars(part), network=self.network if part.training["uses_network"] else None)

    def split(self, lives: Lives) -> Iterator[tuple[Model, Lives]]:
        """Each component's model with its lives."""
        if not self.parts:
            yield self, lives
        for name in dict.fromkeys(lives.component) if self.parts else ():
            yield self.of_part(name), lives.select(lives.component == name)

    def series(self, lives: Lives, z: np.ndarray, device: torch.device | str = "cpu") -> Series:
        gap = unread_steps(lives, self.clock)
        series = self.design.features.series(z, lives.position, lives.age, gap, device)
        return series.knowing(self.scaler.context.values(lives), lives.entry, lives.age, lives.lengths)

    def scale(self, lives: Lives) -> Scaled:
        return self.scaler.transform(lives)

    def check_gives_rul(self) -> None:
        if not self.gives_rul:
            raise RulrayError(
                "The model has seen no failure, so it gives no RUL to measure. Run `rulray train` on a fleet with a "
                "failure, or with --limit."
            )

    def check_horizon(self, horizon: float | None) -> None:
        if horizon is not None and not 0 < horizon <= (self.cap if self.gives_rul else np.inf):
            raise RulrayError(
                f"The horizon is {horizon:g}, and the model sees from 0 to {self.cap:g} {self.clock.unit_name} "
                "ahead. Give a horizon in that range, or train with a larger --cap."
            )

    @torch.inference_mode()
    def _read(
        self, network: Network, series: Series, first: np.ndarray, last: np.ndarray
    ) -> tuple[Curve, Summary]:
        """The network's curve and the companions' inputs, for the histories from reading `first` to `last`."""
        device, features = series.sums.device, self.design.features
        histories = torch.from_numpy(np.stack([first, last - first + 1])).to(device)
        built = features.histories_in(BUILT[device.type], len(self.columns.sensors))
        run = max(RUN[device.type] // features.positions, 1)
        outputs, summaries = [], []
        for first_readings, counts in histories.split(built, 1):
            runs = features.runs(series, first_readings, counts)
            parts = zip(*(x[None].split(run, 1) for x in features.inputs(runs)))
            outputs += [network.last(*part) for part in parts]
            summaries.append(summarise(features, runs, self.companions.groups))
        return self.design.objective.curve(torch.cat(outputs, 1)), joined(summaries)

    def estimate(
        self, lives: Lives, readings: np.ndarray, z: np.ndarray | None = None, horizon: float | None = None
    ) -> Estimate:
        """At `readings` (indices), each from its own life up to that reading and nothing later."""
        if self.parts:
            return self._estimate_parts(lives, readings, self.scale(lives).z if z is None else z, horizon)
        if not self.gives_rul:
            return Estimate.unknown(len(readings), horizon)
        estimate = self._predicted(lives, readings, z, horizon)
        for limit in self.limits:
            estimate = estimate.ended(limit.reached(lives, readings))
        return estimate

    def _predicted(
        self, lives: Lives, readings: np.ndarray, z: np.ndarray | None, horizon: float | None
    ) -> Estimate:
        z, first = self.scale(lives).z if z is None else z, lives.offsets[lives.life_of(readings)]
        device = next(self.network.parameters()).device if self.network else "cpu"
        series = self.series(lives, z, device)
        if len(readings) > 4 * len(lives):
            series = series.packed()
        age, count = lives.true_age(readings), max(round(len(readings) / ANSWERS[series.sums.device.type]), 1)
        pretrained = self._pretrained_curve(series, lives.offsets, first, readings)
        parts = (slice(len(age) * n // count, len(age) * (n + 1) // count) for n in range(count))
        return Estimate.join(
            self._answer(series, first[at], readings[at], age[at], pretrained and pretrained[at], horizon)
            for at in parts
        )

    def _answer(
        self, series: Series, first: np.ndarray, readings: np.ndarray, age: np.ndarray, pretrained: Curve | None,
        horizon: float | None,
    ) -> Estimate:  # fmt: skip
        calibration, step = self.calibration, 1 / self.design.cap
        if self.network is None:
            assert pretrained and isinstance(calibration, Calibration)
            return self._calibrated(calibration, pretrained, horizon, True)
        network, summary = self._read(self.network, series, first, readings)
        if isinstance(calibration, TailLevels):
            young = age < self.design.features.age_scale
            low, high = calibration.interval(network, young, step)
            chance = calibration.chance_before(network, young, horizon / self.cap + step) if horizon else None
            return self._estimate(network, low, high, chance, calibration.quantiles(network, young, step))
        assert self.age_curve
        doubt = doubts(summary, self.age_curve.outlived(age))
        by_age = self.age_curve.curve(age, network.edges, self.design.cap)
        opinions = Opinions(network, by_age, *self.companions.predict(summary), doubt)
        curve = calibration.curve(opinions, step)
        if pretrained:
            curve = mixed(curve, pretrained, self.pretrained_weight, step)
        return self._calibrated(calibration, curve, horizon, bool(pretrained))

    def _pretrained_curve(
        self, series: Series, offsets: np.ndarray, first: np.ndarray, last: np.ndarray
    ) -> Curve | None:
        if self.examples is None or self.pretrained is None:
            return None
        edges, cap = self.design.objective.edges, self.design.cap
        below = self.examples.chance_failed(self.pretrained, series, offsets, first, last, edges * cap)
        return Curve.of(below, edges, 1 / cap)

    def _estimate_parts(
        self, lives: Lives, readings: np.ndarray, z: np.ndarray, horizon: float | None
    ) -> Estimate:
        part = lives.component[lives.life_of(readings)]
        rows = {name: np.flatnonzero(part == name) for name in dict.fromkeys(part)}
        estimates = (
            self.of_part(name).estimate(lives, readings[own], z, horizon) for name, own in rows.items()
        )
        return Estimate.join(estimates, np.argsort(np.concatenate(list(rows.values()))))

    def mode_chances(self, lives: Lives, readings: np.ndarray, z: np.ndarray) -> np.ndarray:
        """[readings, modes] the chance that the life, if it fails, does so in each of `modes.names`."""
        assert self.modes
        features, first = self.design.features, lives.offsets[lives.life_of(readings)]
        histories = torch.from_numpy(first), torch.from_numpy(readings - first + 1)
        runs = features.runs(self.series(lives, z), *histories, 1)
        return self.modes.chances(summarise(features, runs, self.modes.groups))

    def by_age(self, age: np.ndarray, horizon: float | None = None) -> Estimate | None:
        """What age alone says, for ages in the unit of RUL. None if the model has no such curve."""
        if self.age_curve is None or isinstance(self.calibration, TailLevels):
            return None
        steps = np.asarray(age, float) / self.clock.units_per_step
        curve = self.age_curve.curve(steps, self.design.objective.edges, self.design.cap)
        return self._calibrated(self.calibration, curve, horizon)

    def _calibrated(
        self, calibration: Calibration, curve: Curve, horizon: float | None, pretrained: bool = False
    ) -> Estimate:
        step = 1 / self.design.cap
        chance = curve.chance_before(horizon / self.cap + step) if horizon else None
        return self._estimate(
            curve, *calibration.interval(curve, step, pretrained), chance, curve.times(step)
        )

    def _estimate(
        self,
        curve: Curve,
        low: np.ndarray,
        high: np.ndarray,
        chance: np.ndarray | None,
        quantiles: np.ndarray,
    ) -> Estimate:
        cap = self.cap
        return Estimate(
            curve.point * cap, low * cap, high * cap, curve.below[:, -1] < 0.5, chance, quantiles * cap
        )
