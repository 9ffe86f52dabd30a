"""The model of formats 1 and 2: a network, its companions and age, blended and calibrated."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rulray.features.kernel import ABSENT, RECENT
from rulray.features.state import Measured, State
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.models.age import AgeCurve
from rulray.models.curve import curve_of
from rulray.models.estimate import Estimate
from rulray.models.layers import Shape
from rulray.models.legacy import cleaning
from rulray.models.legacy.age import SmoothedAges
from rulray.models.legacy.calibration import Members, PooledCalibration, mixed
from rulray.models.legacy.causal import CausalNetwork
from rulray.models.legacy.companions import Companions, doubts, joined, summarise
from rulray.models.legacy.examples import StoredReferences
from rulray.models.legacy.histories import StoredHistories
from rulray.models.legacy.inputs import FeatureSet
from rulray.models.legacy.modes import ModeTrees
from rulray.models.legacy.objectives import Objective
from rulray.models.legacy.scaling import StoredCovariates, StoredScaler
from rulray.models.legacy.series import Runs, Sums
from rulray.models.legacy.tail_levels import TailLevels
from rulray.models.predictor import Basis
from rulray.models.windowed import BODIES

VALUES_AT_ONCE = 500_000  # of the network's inputs
AGE_SCALE = 0.5  # of the median life


class StoredWindowed(nn.Module):
    def __init__(self, design: StoredDesign, sensors: int) -> None:
        super().__init__()
        self.non_negative, self.each = design.model != "linear", nn.ModuleList()
        for _ in range(design.shape.members):
            body, features = BODIES[design.model](design.shape, design.features.positions, sensors)
            self.each.append(
                nn.ModuleDict({"body": body, "head": nn.Linear(features, design.objective.outputs)})
            )

    def forward(self, x: Tensor, latest: Tensor) -> Tensor:
        members: Any = self.each
        out = torch.stack([member.head(member.body(x[0])) for member in members])
        point = out[..., :1] + 0.5
        return torch.cat(
            [nn.functional.softplus(point, beta=20) if self.non_negative else point, out[..., 1:]], -1
        )


@dataclass(frozen=True)
class StoredDesign:
    model: str
    shape: Shape
    features: FeatureSet
    objective: Objective

    def network(self, sensors: int, weights: dict[str, Tensor]) -> nn.Module:
        inputs, network = self.features.widths(sensors), nn.Module()
        with torch.random.fork_rng(devices=[]):
            if self.model == "causal":
                network = CausalNetwork(self.shape, inputs, self.objective.outputs)
            else:
                network = StoredWindowed(self, inputs[0])
        network.load_state_dict(weights)
        return network.eval()


@dataclass(frozen=True)
class Stack:
    design: StoredDesign
    scaler: StoredScaler
    calibration: Annotated[PooledCalibration | TailLevels, Field(discriminator="kind")]
    clock: Clock
    ages: Annotated[SmoothedAges | None, Field(alias="age_curve")] = None
    companions: Companions = field(default_factory=Companions)
    examples: StoredReferences | None = None
    pretrained_weight: float = 0.0
    modes: ModeTrees | None = None
    network: Any = None
    pretrained: Any = None
    lifetimes: dict[str, list[float]] | None = None  # in the unit of RUL; format 1 has none
    wear_at_failure: float = 1.0

    tracker = None

    @property
    def covariates(self) -> StoredCovariates:
        return self.scaler.context

    @property
    def cap(self) -> float:
        return self.design.objective.cap

    @property
    def step(self) -> float:
        return 1 / self.cap

    @property
    def life(self) -> float:
        return self.design.features.age_scale / AGE_SCALE

    @property
    def early(self) -> float:
        return self.design.features.early

    @property
    def basis(self) -> Basis:
        return Basis(
            self.design.model if self.network else None,
            self.pretrained_weight,
            self.calibration.units,
            self.calibration.is_informed or self.examples is not None,
            self.modes.names if self.modes else (),
        )

    @property
    def age_curve(self) -> AgeCurve | None:
        return AgeCurve.from_record(self.lifetimes, self.clock.units_per_step) if self.lifetimes else None

    @property
    def window(self) -> tuple[int, int]:
        """The first and the last readings of a life that its latest RUL rests on, if no value is missing."""
        features = self.design.features
        head, tail = map(max, features.window, self.examples.memory if self.examples else (0, 0))
        return head, max(tail, RECENT) + cleaning.smoothing_span(features.smoothing)

    @property
    def memory(self) -> tuple[int, int]:
        """The first and the last readings of a life that its latest row can depend on."""
        features, (head, tail) = self.design.features, self.window
        carried = features.window[1] - 1 + features.carry + cleaning.smoothing_span(features.smoothing)
        return head, max(tail, carried) + cleaning.LOOKBACK

    def on(self, device: str) -> Stack:
        return self

    def read(self, lives: Lives, readings: np.ndarray, start: State | None = None) -> StoredHistories:
        if np.array_equal(readings, lives.last):
            lives = lives.ends(*self.memory)
            readings = lives.last
        return StoredHistories(self, lives, readings, self.scaler.transform(lives))

    def measure(self, lives: Lives) -> Measured:
        scaled = self.scaler.transform(lives)
        return Measured(np.where(scaled.flagged(ABSENT), np.nan, scaled.read), scaled.flags)

    def runs(self, sums: Sums, first: np.ndarray, last: np.ndarray) -> Runs:
        features, counts = self.design.features, torch.from_numpy(last - first + 1)
        return Runs(sums, torch.from_numpy(first), counts, features.positions, features.pool, features.early)

    @torch.inference_mode()
    def estimate(self, lives: Lives, sums: Sums, readings: np.ndarray, horizon: float | None) -> Estimate:
        calibration, step, edges = self.calibration, 1 / self.cap, self.design.objective.edges
        first, age, pretrained = lives.offsets[lives.life_of(readings)], lives.true_age(readings), None
        cap = round(self.cap * self.clock.units_per_step, 9)
        if self.examples:
            below = self.examples.chance_failed(
                self.pretrained, sums, lives.offsets, first, readings, edges * self.cap
            )
            curve = pretrained = curve_of(below, edges, step)
        if self.network:
            features, outputs, summaries = self.design.features, [], []
            size = features.histories_in(VALUES_AT_ONCE, len(self.scaler.columns.sensors))
            for some in (slice(start, start + size) for start in range(0, len(readings), size)):
                runs = self.runs(sums, first[some], readings[some])
                outputs.append(self.network(*(x[None] for x in features.inputs(runs))))
                summaries.append(summarise(features, runs, self.companions.groups))
            curve, summary = self.design.objective.curve(torch.cat(outputs, 1)), joined(summaries)
            if isinstance(calibration, TailLevels):
                young = age < features.age_scale
                chance = calibration.chance_before(curve, young, horizon / cap + step) if horizon else None
                interval = calibration.interval(curve, young, step)
                times = calibration.quantiles(curve, young, step)
                return Estimate.scaled(curve, interval, chance, times, cap)
            assert self.ages
            doubt, by_age = doubts(summary, self.ages.outlived(age)), self.ages.curve(age, edges, self.cap)
            curve = calibration.curve(Members(curve, by_age, *self.companions.predict(summary), doubt), step)
            curve = mixed(curve, pretrained, self.pretrained_weight, step) if pretrained else curve
        return Estimate.from_curve(curve, cap, step, horizon, self.basis.gives_interval)
