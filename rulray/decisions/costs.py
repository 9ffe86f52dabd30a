"""What servicing a unit at a given time is expected to cost. The plan and its replay both decide by this."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rulray.core.errors import RulrayError
from rulray.decisions.survival_curves import SurvivalCurves
from rulray.models.age import AgeCurve

HASTE = 0.01  # of a service: a unit that will fail whatever is done is still better seen to sooner
# Waiting also brings new readings, which one night's curve gives no credit for. A dearer life makes up for that.
PATIENCE = 2.0
LEAST_SAVING = 0.02  # of running to failure, for which an interval is worth keeping to


@dataclass(frozen=True)
class Costs:
    failure: float = 10.0
    service: float = 1.0
    lead_time: float = 0.0  # from the decision to the earliest work, in the unit of RUL

    def __post_init__(self) -> None:
        if not 0 < self.service < self.failure < math.inf:
            raise RulrayError(
                "A failure must cost more than a service, and a service more than 0. Check both costs."
            )
        if not 0 <= self.lead_time < math.inf:
            raise RulrayError(f"The lead time is {self.lead_time:g}. Give 0 or more.")

    def price_of_life(self, lifetimes: dict[str, list[float]] | None, life: float) -> float:
        """The cost of a unit of life thrown away, from what the fleet costs for each unit of time that it runs.

        That is under the best rule that goes by age alone, which may be to run to failure. Without the fleet's
        survival curve, it is a service for each `life`.
        """
        if lifetimes is None:
            return self.service / life
        return PATIENCE * self.best_interval(AgeCurve.from_record(lifetimes))[1]

    def rates(self, fleet: AgeCurve) -> tuple[np.ndarray, float]:
        """The cost for each unit of time of servicing every unit at each of the curve's ages, and of never doing so."""
        failed, lived = 1 - np.append(1, fleet.alive), np.maximum(fleet.lived, 1e-12)
        at_an_age = (self.service + (self.failure - self.service) * failed[:-1]) / lived
        return at_an_age, float(self.failure * failed[-1] / lived[-1])

    def best_interval(self, fleet: AgeCurve) -> tuple[float, float]:
        """The age for servicing every unit that costs least, or inf for never; and its cost for each unit of time."""
        at_an_age, never = self.rates(fleet)
        best = at_an_age.argmin()
        worthwhile = at_an_age[best] < (1 - LEAST_SAVING) * never
        return (float(fleet.age[best]), float(at_an_age[best])) if worthwhile else (math.inf, never)


@dataclass(frozen=True)
class ServiceOptions:
    """What servicing each unit at each time is expected to cost, as [units, times].

    All but the last column are times for the work; the last is leaving it until later.
    """

    chance: np.ndarray  # that the unit has failed by then
    cost: np.ndarray
    gain: np.ndarray  # [units, times - 1] over leaving it, by which the plan decides

    @classmethod
    def weigh(
        cls, curves: SurvivalCurves, times: np.ndarray, costs: Costs, price: float | np.ndarray
    ) -> ServiceOptions:
        """The expected costs of servicing at `times`.

        `times` [units, times] count from each unit's last reading. `price` is that of unused life.
        """
        count = times.shape[1]
        chance, unused = curves.at(np.hstack([times, np.maximum(curves.times, times[:, -1:])]))
        cost = costs.service + (costs.failure - costs.service) * chance + price * unused
        # A unit that is left can have its service at any later time, or none. One that outlasts the curve is
        # taken to be as good as a new one, so a service must pay for itself within what the model can see.
        never = costs.failure * curves.chances[:, -1]
        cost[:, count - 1] = np.minimum(cost[:, count - 1 :].min(1), never)
        chance, cost = chance[:, :count], cost[:, :count]
        gain = cost[:, -1:] - cost[:, :-1]
        # Waiting seems to cost nothing where a unit is all but sure to fail first.
        overdue = (chance[:, 1:2] >= 0.5) & (never[:, None] > costs.service)
        haste = HASTE * costs.service * np.linspace(1, 0, count)[:-1]
        return cls(chance, cost, np.where(overdue, np.maximum(gain, 0) + haste, gain))
