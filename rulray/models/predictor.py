"""What scoring needs of a model, whichever format it was saved in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rulray.features.covariates import Covariates
from rulray.features.normal import Alerts
from rulray.features.scaling import Scaler
from rulray.features.state import Measured, State, Tracker
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.models.age import AgeCurve
from rulray.models.estimate import Estimate

MOSTLY = 0.6  # of the recent readings, beyond the share that was missing in training
UNKNOWN_SHARE, UNKNOWN_RUN = 0.05, 3  # of the readings that an answer uses, and of the very last


@dataclass(frozen=True)
class Faults:
    """What is wrong with some histories."""

    sensors: dict[str, np.ndarray]  # by status, [histories, sensors] which are concerned
    silent: np.ndarray  # [histories, sensors] nothing true has been read of it lately
    conflict: np.ndarray  # [histories] the time of two different rows that the answer uses, or NaN
    unsure: np.ndarray  # [histories] too often nothing says whether the unit ran
    readings: np.ndarray  # [histories] how many each has
    level: np.ndarray  # [histories, sensors] the recent z-scores of what was logged; NaN if nothing was


class Histories(Protocol):
    """Lives up to some of their readings, as a predictor has read them."""

    @property
    def first_time(self) -> np.ndarray:
        """[histories] of each one's first reading."""

    def estimate(self, horizon: float | None = None) -> Estimate: ...

    def faults(self) -> Faults: ...

    def mode_chances(self) -> np.ndarray:
        """[histories, modes] the chance that the life, if it fails, does so in each way."""

    def alerts(self) -> Alerts | None:
        """The alerts, or None from a model that knows nothing of normal behaviour."""

    def wear(self) -> Wear: ...

    def healed(self, sensor: np.ndarray) -> Histories:
        """As if one `sensor` [histories] of each read as a sound unit's: at its baseline, or the fleet's level."""


@dataclass(frozen=True)
class Basis:
    """What a predictor's answers rest on."""

    network: str | None  # the name of the one that was trained on the fleet, if any
    pretrained_weight: float
    failed_units: int  # that calibrated it
    gives_interval: bool
    modes: tuple[str, ...]
    fallback: str = ""  # AGE or RATE, if the sensors have no say

    @property
    def gives_rul(self) -> bool:
        return bool(self.network or self.pretrained_weight or self.fallback)


class Predictor(Protocol):
    """Gives the life left, and the faults in the data, for histories. Lengths of time are in steps."""

    @property
    def scaler(self) -> Scaler: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def covariates(self) -> Covariates: ...

    @property
    def tracker(self) -> Tracker | None:
        """What advances its state. None if it keeps none, and so needs the readings themselves every night."""

    @property
    def cap(self) -> float: ...

    @property
    def step(self) -> float:
        """One step as a share of the cap, as `Curve.times` takes it."""

    @property
    def life(self) -> float:
        """The median life of the training fleet."""

    @property
    def early(self) -> float:
        """The start of a life that makes its baseline."""

    @property
    def basis(self) -> Basis: ...

    @property
    def age_curve(self) -> AgeCurve | None: ...

    def read(self, lives: Lives, readings: np.ndarray, start: State | None = None) -> Histories:
        """The histories up to each of `readings` (rising indices).

        With a `start`, each life goes on from its state there.
        """

    def measure(self, lives: Lives) -> Measured: ...

    def on(self, device: str) -> Predictor:
        """A copy whose network runs there."""


@dataclass(frozen=True)
class Wear:
    """How far some histories have moved from sound behaviour.

    Arrays are [histories, sensors], unless they say otherwise.
    """

    health: np.ndarray  # [histories] from 1 to 0
    onset: np.ndarray  # [histories] a time, or NaN where no wear shows
    moved: np.ndarray  # how far, on a scale that all sensors share
    shows: np.ndarray  # that is no mere scatter
    apart: np.ndarray  # far from the fleet's usual level, and not through the wear that shows
    level: np.ndarray  # from that usual level, on the compressed scale of z-scores
