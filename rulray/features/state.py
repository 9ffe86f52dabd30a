"""A history as a small state, which training, scoring and the night all advance in the same way."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rulray.core.stored import Array
from rulray.features import kernel, watch
from rulray.features.kernel import FILTERS, FLAG_BITS, RECENT, StateArrays
from rulray.features.lanes import in_blocks
from rulray.features.limits import SensorLimits
from rulray.features.normal import Normal, terms_of
from rulray.features.peers import Panel
from rulray.features.scaling import Scaler
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.fleet.rows import unit_codes

VALUES_IN_CACHE = 400_000
FASTEST, SLOWEST, EARLY = (
    1 / 400,
    0.5,
    0.05,
)  # of a typical life: the filters' lags, and the baseline's length
NO_NORMAL = watch.AlertRules(np.empty((0, 0)), np.empty((0, 0, 0), "f4"), 0.0, 0.0, 0.0)


class Measured(NamedTuple):
    """Every reading as the kernel judged it. Arrays are [sensors, readings]."""

    z: np.ndarray  # plain z-scores, NaN where a value is missing or cannot be true
    flags: np.ndarray
    # [3, readings, sensors] what was expected, and how far the fast and the slow mean lay from that; or empty.
    trace: np.ndarray = np.empty((0, 0, 0), "f4")


class State(StateArrays):
    """All that is remembered of several histories. `kernel` names the fields."""

    __slots__ = ()

    @classmethod
    def new(cls, count: int, sensors: int, window: int, watched: bool) -> State:
        """The state of `count` lives before their first reading."""
        life = np.zeros((count, kernel.LIFE_FIELDS))
        each = np.zeros((count, sensors, kernel.SENSOR_FIELDS), "f4")
        life[:, [kernel.CONFLICT_TIME, kernel.CONFLICT_AGE]] = np.nan
        each[..., [kernel.SINCE_CHANGE, kernel.SINCE_JUMP]] = np.inf
        each[..., kernel.LOGGED_LEVEL : kernel.MEANS] = np.nan
        raw, flags = np.full((count, sensors), np.nan), np.zeros((count, sensors), np.int64)
        latest = np.full((count, sensors, window), np.nan, "f4")
        return cls(life, each, raw, flags, latest, np.zeros((count, sensors, watch.FIELDS * watched), "f4"))

    def take(self, which: np.ndarray | slice) -> State:
        return State(*(array[which] for array in self))

    def flagged(self, flag: int, readings: int = RECENT) -> np.ndarray:
        """[histories, sensors] how many of the last so many readings have this flag."""
        return np.bitwise_count(self.flags & sum(flag << FLAG_BITS * back for back in range(readings)))


@dataclass(frozen=True)
class Filters:
    """How readings are averaged into a state. Times are in steps."""

    lags: Array = field(default_factory=lambda: np.ones(FILTERS))  # how far back each mean reaches on average
    early: float = 2.0  # a life's baseline is its mean up to this age
    window: int = 0  # latest readings that are kept one by one
    smoothing: float = 1.0  # the weight of the newest of those

    @classmethod
    def for_life(cls, life: float, slowest: float | None = None) -> Filters:
        fastest, slowest = max(FASTEST * life, 0.1), slowest or max(round(SLOWEST * life), 6)
        return cls(np.geomspace(min(fastest, slowest / 8), slowest, FILTERS), max(EARLY * life, 2))


@dataclass(frozen=True)
class Tracker:
    """Everything that turns readings into a state."""

    scaler: Scaler
    limits: SensorLimits
    clock: Clock
    filters: Filters = field(default_factory=Filters)
    normal: Normal | None = None

    def new(self, count: int) -> State:
        return State.new(count, len(self.scaler.columns.sensors), self.filters.window, bool(self.normal))

    def advance(self, lives: Lives, readings: np.ndarray, start: State | None = None) -> State:
        """The state just after each of `readings` (rising indices). Each life goes on from its `start`, if given."""
        return self._run(lives, readings, start, Measured(np.empty((0, 0), "f4"), np.empty((0, 0), "u1")))

    def measure(self, lives: Lives, expected: np.ndarray | None = None) -> Measured:
        """The z-score and the flags of every reading.

        `expected` [readings, lanes] stands in for what the settings and the fleet would say.
        """
        shape = len(self.scaler.columns.sensors), len(lives.time)
        trace = np.empty((3 * bool(self.normal), *shape[::-1]), "f4")
        measured, context = (
            Measured(np.empty(shape, "f4"), np.empty(shape, "u1"), trace),
            self._context(lives, None),
        )
        context = context if expected is None else context._replace(expected=expected)
        self._run(lives, np.empty(0, int), None, measured, context)
        if self.normal:
            trace[0] += self.normal.centre + (context.expected[:, : shape[0]] if context.expected.size else 0)
        return measured

    def panel(self, rows: pa.Table) -> Panel:
        """What these rows, which need not hold whole units, add to the fleet's panel."""
        normal, columns = self.normal, self.scaler.columns
        assert normal
        rows = rows if (idle := columns.idle(rows)) is None else rows.filter(~idle)
        slot = rows["time"].to_numpy() // normal.slot
        taken, units = Panel.members(slot, *unit_codes(rows))
        rows, missing = rows.take(taken), np.full(len(taken), np.nan)
        values, settings = (
            np.reshape(
                [rows[n].to_numpy() if n in rows.column_names else missing for n in names],
                (len(names), len(taken)),
            )
            for names in (columns.sensors, columns.settings)
        )
        away = values.T - normal.centre
        if len(normal.weights):
            away -= terms_of(self.scaler.conditions, settings).T @ normal.weights
        return Panel.of(slot[taken], units, away.clip(-normal.follows, normal.follows))

    def _context(self, lives: Lives, start: State | None) -> watch.ReadingContext:
        normal, levels, count = self.normal, lives.records.levels, len(lives.time)
        expected, alone = np.empty((0, 0), "f4"), np.ones(count, bool)
        if normal and len(normal.weights):
            terms = terms_of(self.scaler.conditions, lives.values(self.scaler.columns.settings))
            expected = terms.T @ normal.in_lanes(normal.weights)
        if normal and levels is not None:
            shared, alone = levels.at(
                lives.time // normal.slot, normal.lags[1] * self.clock.step / normal.slot
            )
            shared = normal.in_lanes(np.where(normal.follows > 0, shared, 0))
            expected = shared + expected if expected.size else shared
        settled = (
            None
            if start is None
            else np.where(start.life[:, kernel.READINGS], start.life[:, kernel.LAST_SLOT], -np.inf)
        )
        return watch.ReadingContext(expected, alone, lives.acknowledged(self.clock, settled))

    def _run(
        self, lives: Lives, readings: np.ndarray, start: State | None, measured: Measured,
        context: watch.ReadingContext | None = None,
    ) -> State:  # fmt: skip
        sensors, life, first = self.scaler.columns.sensors, 0, 0
        out = State(*(np.empty((len(readings), *array.shape[1:]), array.dtype) for array in self.new(0)))
        size = len(lives.time) if measured.z.size else VALUES_IN_CACHE // max(len(sensors), 1)
        for batch in lives.batches(size) if len(lives) else ():
            asked = slice(*np.searchsorted(readings, [first, first + len(batch.time)]))
            begun = self.new(len(batch)) if start is None else start.take(slice(life, life + len(batch)))
            arrays = (
                batch.offsets, batch.values(sensors), *self.scaler.conditions_at(batch), batch.age, batch.time,
                self.clock.slot(batch.time), batch.conflict, batch.unsure,
            )  # fmt: skip
            around = watch.ReadingContext(*map(_plain, context or self._context(batch, begun)))
            given = kernel.Readings._make([*map(_plain, arrays), around])
            begun = State(*map(_plain, begun))
            kernel.advance(
                self._rules,
                given,
                StateArrays(*begun),
                readings[asked] - first,
                StateArrays(*out.take(asked)),
                *measured,
            )
            life, first = life + len(batch), first + len(batch.time)
        return out

    @cached_property
    def _rules(self) -> kernel.KernelRules:
        scaler, limits, filters = self.scaler, self.limits, self.filters
        fixed = np.vstack([
            limits.seen, limits.bounds, limits.step, limits.shift, limits.zero, limits.fall, limits.reads_zero,
            limits.repeats, limits.compression,
        ])  # fmt: skip
        return kernel.KernelRules(
            in_blocks(scaler.mean), in_blocks(scaler.inverse_scale),
            in_blocks(scaler.slope[:, scaler.sloped].swapaxes(1, 2)), in_blocks(fixed.T.astype("f4")),
            tuple(filters.lags.astype("f4")), float(filters.early), float(filters.smoothing), float(self.clock.step),
            self.normal.rules if self.normal else NO_NORMAL,
        )  # fmt: skip


def _plain(array: np.ndarray, dtype: str | None = None) -> np.ndarray:
    """Contiguous and writeable, since the kernel would be compiled anew for any other kind of array."""
    return np.asarray(np.require(array, dtype, ["C", "W"]))
