"""The registered networks, and what is fixed about one before it is trained."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.core.errors import RulrayError
from rulray.core.settings import TrainConfig
from rulray.features.inputs import InputLayout
from rulray.models import causal, windowed
from rulray.models.layers import Network, NetworkSpec, Shape

NETWORKS = {"causal": causal.SPEC, **windowed.SPECS}
LONGEST_WINDOW = 16_384  # readings


def spec_of(name: str) -> NetworkSpec:
    if name not in NETWORKS:
        raise RulrayError(f"There is no model {name!r}. Choose one of {', '.join(NETWORKS)}.")
    return NETWORKS[name]


def with_defaults(config: TrainConfig) -> TrainConfig:
    """Every setting that the network has a default for. What is still None is left to the data."""
    spec = spec_of(config.model)
    config = TrainConfig(**spec.defaults).changed(**config.given())
    if (config.sequence_length or np.inf) < spec.shortest:
        raise RulrayError(
            f"{config.model} needs a sequence_length of at least {spec.shortest}. Give a greater one."
        )
    if spec.windowed and config["sequence_length"] > LONGEST_WINDOW:
        raise RulrayError(
            f"{config.model} takes a sequence_length of up to {LONGEST_WINDOW:,}. Give a smaller one."
        )
    return config


@dataclass(frozen=True)
class Design:
    """All that is fixed about a network before it is trained. Times are in steps."""

    model: str
    shape: Shape
    layout: InputLayout
    cap: float  # how far the curve reaches
    life: float  # the median life of the training fleet
    whole_steps: bool = True  # failures are known only to a step, so a life of n stands for n to n + 1

    @property
    def spec(self) -> NetworkSpec:
        return spec_of(self.model)

    @property
    def step(self) -> float:
        """One step as a share of the cap, as `Curve.times` takes it."""
        return self.whole_steps / self.cap

    def network(self) -> Network:
        return self.spec.build(self.shape, self.layout)
