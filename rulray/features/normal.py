"""What each sensor should read, given the settings and the rest of the fleet, and how far it usually strays."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rulray.core.stored import Array
from rulray.features import watch
from rulray.features.conditions import CATEGORY_WEIGHT, Conditions
from rulray.features.lanes import LANES, in_blocks

USUAL, UNKNOWN = (
    2.5,
    6.0,
)  # z-scores of a setting: beyond one its effect goes on straight, and beyond the other is unknown
MOST_PAIRED = 6  # settings; more get no products with each other


def terms_of(conditions: Conditions, settings: np.ndarray) -> np.ndarray:
    """float32 [terms, readings]: the settings, their squares and their products. NaN where nothing can be expected."""
    points, count = conditions.points(settings).astype(np.float32), len(conditions.numeric)
    points[count:] /= CATEGORY_WEIGHT
    points[np.abs(points) > UNKNOWN] = np.nan
    z = points[:count].clip(-USUAL, USUAL)
    left, right = np.triu_indices(count) if count <= MOST_PAIRED else np.diag_indices(count)
    return np.vstack([points, z[left] * z[right]])


@dataclass(frozen=True)
class Normal:
    """The model of normal behaviour, in each sensor's own unit."""

    centre: Array  # [sensors]
    weights: Array  # [terms, sensors]; no rows if the settings explain nothing
    follows: Array  # [sensors] how far from the centre the fleet can move it; 0 if it goes its own way
    # [sensors] 1 or `watch.MAY_START_HIGH` if it mostly stays at the centre, as a count of errors does. It then has
    # no offset.
    rests: Array
    totals: Array  # [sensors] 1 if it adds up, as a count of starts does; it is judged by its gain in a step
    falls: Array  # [sensors] 1 if a fall counts as a rise does, and 0 if only a rise counts
    scales: Array  # [2, 3, sensors] the usual scatter, in the fleet and alone, of a reading and of each mean
    lags: tuple[float, float]  # of those means, in steps
    slot: float  # the time within which units' readings count as taken together
    threshold: float  # times the scale

    @property
    def uses_fleet(self) -> bool:
        return bool(self.follows.any())

    @cached_property
    def rules(self) -> watch.AlertRules:
        fixed = np.vstack([self.follows, self.rests, self.totals, self.falls, *self.scales]).T.astype("f4")
        return watch.AlertRules(
            in_blocks(self.centre), in_blocks(fixed), *map(float, (*self.lags, self.threshold))
        )

    def in_lanes(self, values: np.ndarray) -> np.ndarray:
        """float32 [n, blocks times LANES] from [n, sensors]."""
        return np.pad(values.astype(np.float32), ((0, 0), (0, -len(self.centre) % LANES)))


@dataclass(frozen=True)
class Alerts:
    """Which sensors have left their normal behaviour, how far and since when. Arrays are [histories, sensors]."""

    raised: np.ndarray
    standing: np.ndarray  # raised or acknowledged
    evidence: np.ndarray  # 1 at the threshold
    deviation: np.ndarray  # from what is expected, lately, in the sensor's own unit
    since: np.ndarray  # the time when it last read as usual
    totals: np.ndarray  # [sensors] those whose deviation is that of their gain in a step

    @classmethod
    def of(cls, normal: Normal, state: np.ndarray, first_time: np.ndarray, step: float) -> Alerts:
        """The alerts that the `watch` of some histories' state holds."""
        offset, fast, slow, calm, alert = (
            state[..., field] for field in (watch.OFFSET, watch.FAST, watch.SLOW, watch.CALM, watch.ALERT)
        )
        limits = (normal.threshold * normal.scales[:, 1:]).astype(np.float32)[
            state[:, 0, watch.ALONE].astype(int)
        ]
        near, far = (fast - offset) / limits[:, 0], (slow - offset) / limits[:, 1]
        evidence = np.maximum(np.maximum(near, far), np.minimum(near, far) * -normal.falls.astype("f4"))
        return cls(
            alert == watch.RAISED,
            alert != 0,
            evidence,
            fast - offset,
            first_time[:, None] + calm.astype(float) * step,
            normal.totals > 0,
        )

    @property
    def health(self) -> np.ndarray:
        """[histories] all but 1 within the usual scatter, and a half at the threshold."""
        return np.asarray((1 + 15 * self.evidence.max(1).astype(float) ** 6) ** -0.25)

    @property
    def onset(self) -> np.ndarray:
        """[histories] when the sensor that has strayed most began to; NaN unless an alert stands."""
        leading = (self.evidence * self.standing).argmax(1)
        return np.where(self.standing.any(1), self.since[np.arange(len(leading)), leading], np.nan)
