"""The estimators of one fleet or part, and the one calibrated curve that they give together."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Protocol

import numpy as np
import torch
from pydantic import Field

from rulray.core.stored import Array
from rulray.features.covariates import Covariates
from rulray.features.scaling import Scaler
from rulray.features.state import Measured, State, Tracker
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.models.age import AgeCurve
from rulray.models.basis import FACTS
from rulray.models.calibration import Calibration
from rulray.models.curve import EDGES, Curve, curve_of
from rulray.models.design import Design
from rulray.models.estimate import Estimate
from rulray.models.histories import StateHistories
from rulray.models.layers import Network
from rulray.models.predictor import Basis
from rulray.models.pretrained.references import PretrainedEstimator, References
from rulray.models.trees import Modes, RiskTrees
from rulray.models.weibull import AgeAndFacts

ANSWERS_AT_ONCE = 1024


class Estimator(Protocol):
    def below(self, inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
        """[histories, times] the chance of failing within each number of steps, from rows of the layout."""


@dataclass(frozen=True)
class NetworkEstimator:
    network: Network
    member: int | None = None  # in place of the mean of all

    @cached_property
    def _answer(self) -> Callable[[np.ndarray], torch.Tensor]:
        return self.network.answering(range(self.network.members) if self.member is None else [self.member])

    @torch.inference_mode()
    def below(self, inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self.network.below(self._answer(inputs), times)


@dataclass(frozen=True)
class Ensemble:
    """The estimators of one fleet or part, with their calibration.

    With no calibration, it has seen no failure and gives only health.
    """

    design: Design
    tracker: Tracker
    calibration: Calibration | None = None
    age_curve: AgeCurve | None = None
    trees: RiskTrees | None = None
    references: References | None = None  # what the pretrained network is shown
    modes: Modes | None = None
    fallback: str = ""  # as in `Basis`
    sway: Array | None = None  # [sensors] how far each can move the life left, as a share of it
    by_facts: AgeAndFacts | None = None  # for units that have no readings
    # Stored as weights.
    network: Annotated[Any, Field(exclude=True)] = field(default=None, repr=False)
    pretrained: Annotated[Any, Field(exclude=True)] = field(default=None, repr=False)

    @property
    def scaler(self) -> Scaler:
        return self.tracker.scaler

    @property
    def clock(self) -> Clock:
        return self.tracker.clock

    @property
    def covariates(self) -> Covariates:
        return self.design.layout.covariates

    @property
    def cap(self) -> float:
        return self.design.cap

    @property
    def step(self) -> float:
        return self.design.step

    @property
    def life(self) -> float:
        return self.design.life

    @property
    def early(self) -> float:
        return self.tracker.filters.early

    @cached_property
    def basis(self) -> Basis:
        calibration = self.calibration or Calibration({"age": (1.0, 1.0)})
        weight = round(calibration.share("pretrained"), 2)
        return Basis(
            self.design.model if self.network else None,
            weight,
            calibration.units,
            calibration.is_informed or weight > 0,
            self.modes.names if self.modes else (),
            self.fallback,
        )

    @cached_property
    def estimators(self) -> dict[str, Estimator]:
        layout, lags = self.design.layout, self.tracker.filters.lags
        every = {
            "network": self.network and NetworkEstimator(self.network),
            "trees": self.trees,
            "age": self.by_facts if self.fallback == FACTS else self.age_curve,
            "pretrained": self.references
            and PretrainedEstimator(self.references, self.pretrained, layout, lags),
        }
        return {name: estimator for name, estimator in every.items() if estimator}

    def on(self, device: str) -> Ensemble:
        return replace(self, network=copy.deepcopy(self.network).to(device)) if self.network else self

    def read(self, lives: Lives, readings: np.ndarray, start: State | None = None) -> StateHistories:
        return StateHistories(self, lives, readings, self.tracker.advance(lives, readings, start))

    def measure(self, lives: Lives) -> Measured:
        return self.tracker.measure(lives)

    def curve(self, inputs: np.ndarray) -> Curve:
        assert self.calibration
        estimators, times = self.estimators, EDGES[1:] * self.cap
        curves = {name: estimators[name].below(inputs, times) for name in self.calibration.weights}
        below = self.calibration.below(curves)
        # Of a life in which no sensor has been read, only the age and the facts are known.
        if self.age_curve and (unread := np.isnan(self.design.layout.by_sensor(inputs)[:, -1]).all(1)).any():
            below[unread, 1:] = (self.by_facts or self.age_curve).below(inputs[unread], times)
        return curve_of(below, EDGES, self.design.step)

    def estimate(self, inputs: np.ndarray, horizon: float | None) -> Estimate:
        batches = np.array_split(inputs, len(inputs) // ANSWERS_AT_ONCE + 1)
        cap, calibrated = round(self.cap * self.clock.units_per_step, 9), self.basis.gives_interval
        return Estimate.join(
            Estimate.from_curve(self.curve(batch), cap, self.design.step, horizon, calibrated)
            for batch in batches
        )
