"""A trained model: everything that turns lives into remaining useful life."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rulray.core.errors import RulrayError, some
from rulray.core.settings import TrainConfig
from rulray.features.normal import Normal
from rulray.features.scaling import Scaler
from rulray.fleet.clock import Clock
from rulray.fleet.failures import Limit
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns
from rulray.models.basis import BASES, HEALTH, SENSORS, UNPROVEN
from rulray.models.calibration import FEWEST_UNITS
from rulray.models.estimate import Estimate
from rulray.models.predictor import Histories, Predictor
from rulray.readers.layout import Layout


@dataclass(frozen=True)
class ModelDescription:
    """What a model of any format says of itself."""

    settings: TrainConfig
    layout: Layout
    training: dict[str, Any] = field(default_factory=dict, repr=False)  # its history, and what was left out
    limits: tuple[Limit, ...] = ()  # reaching one counted as a failure


@dataclass(frozen=True)
class TrainedModel(ModelDescription):
    # With parts, that of one that was never seen running.
    predictor: Predictor = field(kw_only=True, repr=False)
    parts: dict[str, TrainedModel] = field(kw_only=True, default_factory=dict, repr=False)  # by component
    id: str = field(kw_only=True, default="unsaved")  # changes whenever the answers can
    location: str | None = field(kw_only=True, default=None)  # where it was loaded from or saved
    files: dict[str, bytes] = field(kw_only=True, default_factory=dict, repr=False)  # saved as they are

    @property
    def scaler(self) -> Scaler:
        return self.predictor.scaler

    @property
    def clock(self) -> Clock:
        return self.predictor.clock

    @property
    def columns(self) -> Columns:
        return self.scaler.columns

    @property
    def leading_part(self) -> TrainedModel:
        """The part that has failed most often, or itself."""
        return max(self.parts.values(), key=lambda part: part.training["failures"], default=self)

    @property
    def gives_rul(self) -> bool:
        """Whether it can say how much life is left.

        A model that has seen no failure gives only alerts, health and a ranking.
        """
        return self.leading_part.predictor.basis.gives_rul

    @property
    def gives_interval(self) -> bool:
        return self.leading_part.predictor.basis.gives_interval

    @property
    def normal(self) -> Normal | None:
        """The model of normal behaviour. None for a model of an earlier format, which raises no alerts."""
        return self.predictor.tracker.normal if self.predictor.tracker else None

    @property
    def compares_units(self) -> bool:
        return bool(self.normal and self.normal.uses_fleet)

    @property
    def pretrained_weight(self) -> float:
        return self.leading_part.predictor.basis.pretrained_weight

    @property
    def calibration_units(self) -> int:
        return self.leading_part.predictor.basis.failed_units

    @property
    def kind(self) -> str:
        basis = self.leading_part.predictor.basis
        return basis.network or basis.fallback or ("pretrained" if self.gives_rul else "health")

    @property
    def basis(self) -> str:
        """What its answers rest on, as the RUL table names it."""
        part = self.leading_part
        if not self.gives_rul:
            return HEALTH
        helps = (part.training.get("verdict") or {}).get("sensors_help", True)
        proven = helps and self.calibration_units >= FEWEST_UNITS
        return part.predictor.basis.fallback or (SENSORS if proven else UNPROVEN)

    @property
    def rests_on(self) -> str:
        """What its answers rest on, in words for the user."""
        if len(bases := {part.basis for part in self.parts.values()}) > 1:
            return "; ".join(
                f"{BASES[basis]} ({some(name for name, part in self.parts.items() if part.basis == basis)})"
                for basis in BASES
                if basis in bases
            )
        if self.basis not in (SENSORS, UNPROVEN):
            return BASES[self.basis]
        if not (weight := self.pretrained_weight):
            return "real lives alone"
        pretrained = (
            "a network pretrained on simulated fleets, which compares each unit with this fleet's lives"
        )
        if self.kind == "pretrained":
            return pretrained
        return f"a network trained on real lives ({1 - weight:.0%}), and {pretrained} ({weight:.0%})"

    @property
    def cap(self) -> float:
        """The most life left that it can tell apart, in the clock's unit of RUL."""
        return round(self.predictor.cap * self.clock.units_per_step, 9)

    def of_part(self, name: str) -> TrainedModel:
        """The model that answers for one component; this one if it has none."""
        return replace(self.parts.get(name, self), parts={}, id=self.id) if self.parts else self

    def split(self, lives: Lives) -> Iterator[tuple[TrainedModel, Lives]]:
        """Each component's model with its lives."""
        if not self.parts:
            yield self, lives
        for name in dict.fromkeys(lives.component) if self.parts else ():
            yield self.of_part(name), lives.select(lives.component == name)

    def on(self, device: str) -> TrainedModel:
        """A copy whose networks run there."""
        parts = {name: part.on(device) for name, part in self.parts.items()}
        return replace(self, predictor=self.predictor.on(device), parts=parts)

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

    def estimate(
        self,
        lives: Lives,
        readings: np.ndarray,
        horizon: float | None = None,
        histories: Histories | None = None,
    ) -> Estimate:
        """At `readings` (rising indices), each from its own life up to that reading and nothing later.

        It answers for one part: see `split`. A caller that has the `histories` saves reading them again.
        """
        assert not self.parts
        if not self.gives_rul or not len(readings):
            return Estimate.unknown(len(readings), horizon)
        estimate = (histories or self.predictor.read(lives, readings)).estimate(horizon)
        for limit in self.limits:
            estimate = estimate.ended(limit.reached(lives, readings))
        return estimate
