"""Operating conditions: clusters of the settings that explain the sensors' levels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rulray.core.stored import Array

MOST_CONDITIONS = 24
MOST_LEVELS = 64  # of one category
FEWEST_READINGS = 20  # to scale a condition
CATEGORY_WEIGHT = 4.0  # two categories lie further apart than any usual two values of a number


@dataclass(frozen=True)
class Conditions:
    """The operating conditions, and which one a reading is in.

    Settings arrive as [settings, readings] and become points: z-scores, then a 0/1 for each level.
    """

    numeric: Array  # [numbers] index of each numeric setting
    mean: Array  # [numbers]
    spread: Array  # [numbers]
    levels: Array  # [levels, 2] index of a category setting, and one of its codes
    centres: Array  # [conditions, numbers + levels]
    low: Array  # [conditions, numbers] the z-scores seen in each condition
    high: Array

    def __len__(self) -> int:
        return len(self.centres)

    def points(self, settings: np.ndarray) -> np.ndarray:
        return _points(settings, self.numeric, self.mean, self.spread, self.levels)

    def assign(self, points: np.ndarray) -> np.ndarray:
        return _nearest(np.nan_to_num(points), self.centres)

    def unseen(self, settings: np.ndarray) -> np.ndarray:
        """[readings] true where training saw nothing like these settings."""
        points = self.points(settings)
        condition, z = self.assign(points), points[: len(self.numeric)].T
        margin = 0.5 * (self.high - self.low) + 0.05
        unseen = ((z < (self.low - margin)[condition]) | (z > (self.high + margin)[condition])).any(1)
        unseen &= (len(self) == 1) | ~np.isnan(points).any(
            0
        )  # with a setting missing, the condition is a guess
        for index in np.unique(self.levels[:, 0]):
            values, known = settings[int(index)], self.levels[self.levels[:, 0] == index, 1]
            if len(known) < MOST_LEVELS:  # otherwise training saw more than were kept
                unseen |= ~np.isnan(values) & ~np.isin(values, known)
        return unseen


def _points(
    settings: np.ndarray, numeric: np.ndarray, mean: np.ndarray, spread: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    z = (settings[numeric.astype(int)] - mean[:, None]) / spread[:, None]
    if not len(levels):
        return z
    codes = settings[levels[:, 0].astype(int)]
    return np.vstack([z, np.where(np.isnan(codes), np.nan, CATEGORY_WEIGHT * (codes == levels[:, 1:]))])


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points.T @ (-2 * centres.T) + (centres**2).sum(1)).argmin(1)


def find_conditions(settings: np.ndarray, is_category: np.ndarray, sensors: np.ndarray) -> Conditions:
    """The fewest k-means clusters that leave the sensors about as steady as any number of clusters does.

    `settings` is [settings, readings] and `sensors` [sensors, readings], with NaN where missing.
    Settings that are only noise thus give one condition, and no scale of the settings is assumed.
    """
    known = ~np.isnan(settings).all(1)
    numeric = np.flatnonzero(~is_category & known)
    low, mean, high = np.nanquantile(settings[numeric], [0.002, 0.5, 0.998], axis=1).reshape(3, -1)
    spread = np.maximum((high - low) / 4, 1e-3 * np.abs(mean) * (high == low) + 1e-12)
    levels = np.array(
        [
            (index, code)
            for index in np.flatnonzero(is_category & known)
            for code in _commonest(settings[index][~np.isnan(settings[index])])
        ]
    ).reshape(-1, 2)
    points = _points(settings, numeric, mean, spread, levels)
    complete = np.flatnonzero(~np.isnan(points).any(0))
    points = np.clip(points[:, complete], -4, 4)
    few = slice(None, None, len(complete) // 10_000 + 1)
    centres = np.zeros((1, len(points)))
    if points.size:
        centres = _choose_centres(points[:, few], sensors[:, complete[few]])
    condition, z = _nearest(points, centres), points[: len(numeric)]
    ranges = np.zeros((2, len(centres), len(numeric)))
    for index in np.unique(condition) if len(numeric) else ():
        ranges[:, index] = np.quantile(z[:, condition == index], [0.001, 0.999], axis=1)
    return Conditions(numeric.astype(float), mean, spread, levels, centres, ranges[0], ranges[1])


def _commonest(codes: np.ndarray) -> np.ndarray:
    values, counts = np.unique(codes, return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]


def _choose_centres(points: np.ndarray, sensors: np.ndarray) -> np.ndarray:
    present = ~np.isnan(sensors)
    values = (
        np.nan_to_num(sensors - np.nanmedian(sensors, axis=1, keepdims=True)) if sensors.size else sensors
    )
    centres = points.mean(1)[None]
    tried = [(_unsteadiness(values, present, np.zeros(points.shape[1], int)), centres)]
    spent = np.zeros(points.shape[1], bool)
    for _ in range(MOST_CONDITIONS - 1):
        # Each new centre starts at the point furthest from its own, which finds rare conditions too.
        distance = ((points.T - centres[_nearest(points, centres)]) ** 2).sum(1) * ~spent
        if distance.max() < 1e-12:
            break
        grown = np.vstack([centres, points[:, distance.argmax()]])
        for _ in range(6):
            condition = _nearest(points, grown)
            counts = np.bincount(condition, minlength=len(grown))
            sums = np.stack([np.bincount(condition, axis, len(grown)) for axis in points], 1)
            grown = sums / np.maximum(counts, 1)[:, None]
        if counts.min() < FEWEST_READINGS:
            spent |= counts[condition] < FEWEST_READINGS
            spent[distance.argmax()] = True
            continue
        centres = grown
        tried.append((_unsteadiness(values, present, condition), centres))
    best = min(score for score, _ in tried)
    return next(centres for score, centres in tried if score <= best + 0.1)


def _unsteadiness(values: np.ndarray, present: np.ndarray, condition: np.ndarray) -> float:
    """Mean log of the share of each sensor's spread that is left within conditions; 0 for one condition."""
    left = np.zeros(len(values))
    for index in np.unique(condition):
        inside, counted = values[:, condition == index], present[:, condition == index]
        centre = np.nan_to_num(np.ma.median(np.ma.array(inside, mask=~counted), axis=1).filled(0))
        left += (np.abs(inside - centre[:, None]) * counted).sum(1)
    total = np.abs(values).sum(1)
    varies = total > 0
    return float(np.log(np.maximum(left[varies] / total[varies], 1e-3)).mean()) if varies.any() else 0.0
