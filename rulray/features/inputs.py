"""What the estimators are told of a history: one row of numbers, worked out from its state."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rulray.features import kernel
from rulray.features.covariates import Covariates
from rulray.features.kernel import FILTERS, MEANS
from rulray.features.lanes import compiled
from rulray.features.state import State
from rulray.fleet.lives import Lives

AGES = ("age", "logged age")  # with and without the use before the log began
GAPS = (*(f"outages {index}" for index in kernel.OUTAGE_FILTERS), "unseen")
LEVELS = ("last", "level", "moved", "roughness", "recency", "staleness")  # of each sensor
TRENDS = tuple(f"trend {index}" for index in range(FILTERS - 1))  # each mean less the next slower one
LEVEL, MOVED = 2, 1  # the means that those two inputs go by


@dataclass(frozen=True)
class InputLayout:
    """The general columns, then a row of LEVELS and TRENDS, or of a window's readings, each with all sensors."""

    sensors: tuple[str, ...]
    indices: tuple[int, ...]  # of those among the state's sensors
    covariates: Covariates
    window: int = 0

    @cached_property
    def general(self) -> list[str]:
        return [*AGES, *GAPS, *self.covariates.names]

    @cached_property
    def names(self) -> list[str]:
        rows = [f"reading {index}" for index in range(self.window)] or [*LEVELS, *TRENDS]
        return [*self.general, *(f"{row} of {sensor.casefold()}" for row in rows for sensor in self.sensors)]

    @property
    def facts(self) -> slice:
        return slice(len(AGES) + len(GAPS), len(AGES) + len(GAPS) + len(self.covariates.facts))

    @cached_property
    def categories(self) -> dict[int, tuple[str, ...]]:
        """The levels of each column that holds the index of one."""
        facts = enumerate(self.covariates.facts, self.facts.start)
        return {column: fact.levels for column, fact in facts if fact.levels}

    def by_sensor(self, inputs: np.ndarray) -> np.ndarray:
        """A view [histories, rows, sensors]."""
        return inputs[:, len(self.general) :].reshape(
            len(inputs), self.window or len(LEVELS + TRENDS), len(self.sensors)
        )

    def inputs(self, state: State, lives: Lives, readings: np.ndarray) -> np.ndarray:
        """float32 [histories, names], NaN where nothing is known. `state` is that of `lives` at `readings`."""
        inputs, indices = np.empty((len(readings), len(self.names)), np.float32), np.array(self.indices, int)
        general = [
            lives.true_age(readings),
            lives.age[readings],
            *state.life[:, kernel.OUTAGES :].T,
            state.sensors[:, indices, kernel.UNSEEN].mean(1),
            *self.covariates.values(lives, readings),
        ]
        inputs[:, : len(general)] = np.transpose(general)
        if self.window:
            self.by_sensor(inputs)[:] = state.window[:, indices].swapaxes(1, 2)
        else:
            _describe(state.sensors, indices, inputs, len(general))
        return inputs

    def means(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Back from the inputs: the means [histories, FILTERS, sensors], the baseline, and the steps since a value."""
        rows = self.by_sensor(inputs)
        _, level, moved, _, _, staleness = rows[:, : len(LEVELS)].swapaxes(0, 1)
        below_fastest = np.pad(rows[:, len(LEVELS) :].cumsum(1), ((0, 0), (1, 0), (0, 0)))
        means = (level + below_fastest[:, LEVEL])[:, None] - below_fastest
        return means, means[:, MOVED] - moved, staleness


@compiled
def _describe(state: np.ndarray, indices: np.ndarray, inputs: np.ndarray, first: int) -> None:
    for history in range(len(state)):
        rows = inputs[history, first:].reshape(-1, len(indices))
        for column, index in enumerate(indices):
            sensor = state[history, index]
            if not sensor[kernel.SEEN]:
                rows[:, column] = np.nan
                continue
            rows[0, column], rows[1, column] = sensor[kernel.LAST], sensor[MEANS + LEVEL]
            rows[2, column] = sensor[MEANS + MOVED] - sensor[kernel.BASELINE]
            rows[3, column], rows[4, column] = sensor[kernel.ROUGHNESS], 1 / (1 + sensor[kernel.SINCE_CHANGE])
            rows[5, column] = sensor[kernel.SINCE_READ]
            for k in range(FILTERS - 1):
                rows[len(LEVELS) + k, column] = sensor[MEANS + k] - sensor[MEANS + k + 1]
