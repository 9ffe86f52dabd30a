"""How much of a change in risk each sensor made, by giving the model the two nights' inputs one sensor at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.threads import in_threads
from rulray.decisions.causes import AGE, LOST_DATA, SENSORS, WORK_ORDER
from rulray.decisions.changes import compare, risk_within
from rulray.decisions.track_record import AlarmRule
from rulray.features import kernel
from rulray.features.inputs import AGES, GAPS, InputLayout
from rulray.features.state import State
from rulray.fleet.lives import Lives
from rulray.models.curve import LEVELS
from rulray.models.ensemble import ANSWERS_AT_ONCE, Ensemble
from rulray.models.model import TrainedModel
from rulray.scoring.quantiles import QUANTILES, quantile_columns
from rulray.scoring.table import complete

OTHER_INPUTS = {"": AGE, "gaps in its log": LOST_DATA, "its alarms": SENSORS}  # each group's name and cause
WORTH_SPLITTING = 0.2  # of the threshold, since a split costs two answers for each sensor


@dataclass(frozen=True)
class LastNight:
    """What the night before remembers. It travels to the scoring tasks, which alone hold the readings."""

    memory: pa.Table  # as `compare` left it
    alarm: AlarmRule

    def shares(
        self, model: TrainedModel, rows: pa.Table, lives: Lives, start: State | None = None
    ) -> list[pd.DataFrame]:
        """Frames of unit, component, cause, name and share, for those of tonight's `rows` that will be listed.

        With a `start` for each of them, `lives` are the current ones of one part, and go on from there.
        """
        if (listed := self._listed(rows)) is None:
            return []
        found = []
        for part, own in model.split(lives if start else lives.select(lives.current)):
            named = listed[listed.component == own.component[0]].set_index("unit")
            which = np.flatnonzero(pd.Index(own.unit).isin(named.index))
            if len(which) and isinstance(part.predictor, Ensemble):
                ages = named.age_then[own.unit[which]].to_numpy() / part.clock.units_per_step
                published = bool(rows["horizon"][0].is_valid) if "horizon" in rows.column_names else False
                risks = _Risks(part.predictor, part.cap, self.alarm.horizon, published)
                found += _split(risks, own.select(which), ages, start and start.take(which))
        return found

    def _listed(self, rows: pa.Table) -> pd.DataFrame | None:
        """The unit, component and earlier age of each row that is a change, and whose risk has moved."""
        least = WORTH_SPLITTING * self.alarm.threshold
        risky = pc.less(rows[QUANTILES[max((least >= LEVELS).sum() - 1, 0)]], self.alarm.horizon)
        if not len(rows := rows.filter(risky)):
            return None
        memory = self.memory.filter(pc.is_in(self.memory["unit"], rows["unit"].combine_chunks())).to_pandas()
        frame = complete(rows, ranked=False).to_pandas()
        listed = compare(frame, memory, self.alarm.horizon, self.alarm.threshold)[0]
        listed = listed[(listed.risk - listed.previous_risk).abs() >= least]
        if listed.empty:
            return None
        keys = [name for name in ("unit", "component") if name in listed]
        listed = listed[keys].drop_duplicates().merge(memory[keys].assign(age_then=memory.age))
        return listed.assign(component=listed.get("component", ""))


@dataclass(frozen=True)
class _Risks:
    """Gives the risk for rows of inputs, just as the list of changes would read it from the table."""

    ensemble: Ensemble
    cap: float
    horizon: float
    published: bool  # the table has the chance of failing within this horizon as a column

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        estimate = self.ensemble.estimate(inputs, self.horizon)
        frame = pd.DataFrame(estimate.columns() | quantile_columns(estimate.quantiles))
        horizon = self.horizon if self.published else np.nan
        return risk_within(frame.assign(cap=self.cap, horizon=horizon), self.horizon)


def _split(risks: _Risks, lives: Lives, ages: np.ndarray, start: State | None) -> list[pd.DataFrame]:
    """The shares of the change since each life had its true age in `ages` [lives], in steps."""
    earlier = lives.true_age(np.arange(len(lives.time))) <= ages[lives.life] + 1e-6
    count = np.bincount(lives.life, earlier, len(lives)).astype(int)
    units = pd.DataFrame({"unit": lives.unit, "component": lives.component})
    # A repair begins a life, though the age goes on.
    repaired = (count == 0) & (start.life[:, kernel.READINGS] == 0 if start else True)
    found = [units[repaired].assign(cause=WORK_ORDER, name="", share=np.nan)]
    if not (moved := (count > 0) & (count < lives.lengths)).any():
        return found
    lives, ensemble = lives.select(moved), risks.ensemble
    readings = np.stack([lives.offsets[:-1] + count[moved] - 1, lives.last], 1).ravel()
    histories, layout = ensemble.read(lives, readings, start and start.take(moved)), ensemble.design.layout
    shares = _swapped(risks, histories.inputs[0::2], histories.inputs[1::2], _groups(layout))
    faults = histories.faults()
    faulty = np.any([faults.silent, *faults.sensors.values()], 0)[:, layout.indices]
    causes = np.hstack([
        np.tile(list(OTHER_INPUTS.values()), (len(lives), 1)), np.where(faulty[0::2] | faulty[1::2], LOST_DATA, SENSORS)
    ])  # fmt: skip
    life, group = np.nonzero(shares)
    names = np.array([*OTHER_INPUTS, *layout.sensors], object)[group]
    own = units[moved].iloc[life].assign(cause=causes[life, group], name=names, share=shares[life, group])
    return [*found, own]


def _groups(layout: InputLayout) -> np.ndarray:
    """[inputs] each input's index into OTHER_INPUTS followed by the sensors. Facts never change."""
    groups = np.zeros((1, len(layout.names)), int)
    groups[:, len(AGES) : len(AGES) + len(GAPS)] = 1
    groups[:, layout.facts.stop : len(layout.general)] = 2
    layout.by_sensor(groups)[:] = len(OTHER_INPUTS) + np.arange(len(layout.sensors))
    return groups[0]


def _swapped(risks: _Risks, then: np.ndarray, now: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[lives, groups] what each group adds to the risk as the inputs go from `then` to `now`, a group at a time.

    The steps add up to the whole change. Age goes first, so it gets what time alone would have done. The rest go in
    one order and in its reverse, which shares equally what two of them cause only together.
    """
    count = groups.max() + 1
    turn = np.stack([np.arange(count), -np.arange(count) % count])  # [orders, groups]
    is_new = turn[:, None, groups] < np.arange(count + 1)[:, None]  # [orders, steps, inputs]
    # Both orders begin and end alike, and a group that has not changed makes no step.
    mixes, of_step = np.unique(
        (is_new & (then != now).any(0)).reshape(-1, len(groups)), axis=0, return_inverse=True
    )
    size = max(2 * ANSWERS_AT_ONCE // len(mixes), 1)

    def of_some(first: int) -> np.ndarray:
        mixed = np.where(mixes, now[first : first + size, None], then[first : first + size, None])
        each = risks(mixed.reshape(-1, len(groups))).reshape(mixed.shape[:-1])
        steps = np.diff(each[:, of_step.reshape(is_new.shape[:-1])])
        return np.asarray(np.take_along_axis(steps, turn[None], 2).mean(1))

    return np.concatenate(list(in_threads(of_some, range(0, len(now), size))))
