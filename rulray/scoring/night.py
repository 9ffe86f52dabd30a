"""What a night keeps of each unit's current life, and how new rows join it.

The recent rows go through the very code of a full rescore, starting from the state that the settled readings left.
The last settled reading, the anchor, stays among them, since the time from it to the next is use.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.features import kernel
from rulray.fleet.clock import Night
from rulray.fleet.curves import EARLY
from rulray.fleet.cutting import Cutter
from rulray.fleet.lives import Lives, ranges
from rulray.fleet.rows import join_rows, sort_order, unit_codes
from rulray.models.model import TrainedModel
from rulray.readers.arrays import point_names
from rulray.scoring.recent import ANCHORS, Recent
from rulray.scoring.settled import Settled
from rulray.scoring.usage import DailyAges

SETTLE_AFTER = 8  # readings a unit; until then the settled ones are not written again


class Unsettled(NamedTuple):
    """How far some units' current lives have settled."""

    lives: Lives  # their readings that have not settled, with their true ages
    start: Settled  # their states before those
    anchor: np.ndarray  # [lives] the time of the last settled reading, or NaN


def _after(lives: Lives, count: np.ndarray) -> Lives:
    """The lives without the first `count` [lives] readings of each."""
    rest = lives.lengths - count
    return lives.pieces(slice(None), ranges(lives.offsets[:-1] + count, rest), rest)


@dataclass(frozen=True)
class BucketNight:
    """One night of one bucket of units, or of one part of them."""

    recent: Recent  # as the night `earlier` left it
    settled: Sequence[Settled]
    new: pa.Table
    cutter: Cutter
    model: TrainedModel
    earlier: Night | None

    @cached_property
    def rows(self) -> pa.Table:
        return join_rows([self.recent.rows, self.new]).combine_chunks()

    @cached_property
    def _raw(self) -> Lives:
        lives = self.cutter.cut(self.rows)
        return lives if lives.current.all() else lives.select(lives.current)

    @cached_property
    def _old_anchors(self) -> pd.DataFrame:
        return self.recent.anchors.reindex(self._raw.unit)

    def _acknowledged_by(self, anchor: np.ndarray) -> np.ndarray:
        """[lives] how many acknowledgements have gone into each one's settled state."""
        life, slot = self._raw.acknowledgements(self.cutter.clock)
        return np.bincount(life, slot <= self.cutter.clock.slot(anchor)[life], len(anchor))

    def anchors(self, progress: Unsettled) -> pd.DataFrame:
        values = progress.lives.began, progress.anchor, self._acknowledged_by(progress.anchor).astype(float)
        return pd.DataFrame(dict(zip(ANCHORS, values)), progress.lives.unit)

    def lost(self) -> list[str]:
        """Units whose answer needs rows that are no longer raw. Nothing else counts while there are any."""
        clock, lives, anchors = self.cutter.clock, self._raw, self.recent.anchors
        began, anchor, acknowledged = self._old_anchors[list(ANCHORS)].to_numpy().T
        # An event that was withdrawn, or that lies among the settled readings, changes the baseline.
        lost = set(lives.unit[(lives.began < began) | ((lives.began > began) & (lives.began < anchor))])
        lost.update(lives.unit[(lives.began == began) & (self._acknowledged_by(anchor) != acknowledged)])
        # Rows that lay in the earlier night's future are as new as those that arrived since.
        kept = self.recent.rows
        waiting = kept.select([name for name in ("unit", "time", "_day") if name in kept.column_names])
        waiting = waiting.filter(self.earlier.hides(waiting, clock)) if self.earlier else waiting.slice(0, 0)
        for arrived in filter(len, (self.new, waiting)):
            (names, code), time = unit_codes(arrived), arrived["time"].to_numpy()
            began, anchor = anchors.reindex(names)[["began", "anchor"]].to_numpy()[code].T
            late = (clock.slot(time) <= clock.slot(anchor)) & (time > began)
            if not clock.has_dates:  # a counter may have started again, which only the earlier lives can show
                late |= time <= np.minimum(began, 4 * clock.step)
            lost.update(names[np.unique(code[late])])
        return sorted(lost)

    @cached_property
    def resumed(self) -> Unsettled:
        """Each life from its anchor, or from its beginning if the unit has been renewed since."""
        lives, tracker, old = self._raw, self.model.predictor.tracker, self._old_anchors
        assert tracker
        anchor = np.where(old.began.to_numpy() == lives.began, old.anchor.to_numpy(), np.nan)
        unread = Settled(np.array([""], object), tracker.new(1), DailyAges.empty(self.model.clock, 1))
        every, anchored = Settled.join([unread, *self.settled]), np.isfinite(anchor)
        index = (pd.Index(every.unit[1:]).get_indexer(lives.unit) + 1) * anchored
        start = replace(every.take(index), unit=lives.unit)
        done = np.bincount(lives.life, lives.time <= anchor[lives.life], len(lives)).astype(int)
        assert index[anchored].all()
        skipped = (start.state.life[:, kernel.AGE] - lives.age[lives.offsets[:-1] + done - 1]) * anchored
        return Unsettled(_after(replace(lives, age=lives.age + skipped[lives.life]), done), start, anchor)

    def advanced(self, slack: int, must_settle: bool) -> tuple[Unsettled, bool]:
        """Settle the older readings into the state, if it is time to.

        At least `slack` readings of each life stay raw. Also returns whether any more have settled.
        """
        progress = self.resumed
        lives, start, anchor = progress
        count = np.maximum(lives.lengths - slack, 0) * ~self._restarted
        if not (must_settle or count.sum() > SETTLE_AFTER * len(lives)):
            return progress, False
        assert self.model.predictor.tracker
        last = (lives.offsets[:-1] + count - 1)[count > 0]
        state = self.model.predictor.tracker.advance(lives, last, start.state)
        diary = DailyAges.up_to(self.model, lives, last, lives.time[last], start.diary)
        start, anchor = start.take(np.arange(len(lives))), anchor.copy()  # `resumed` keeps its own
        for before, now in zip([*start.state, *start.diary, anchor], [*state, *diary, lives.time[last]]):
            before[count > 0] = now
        return Unsettled(_after(lives, count), start, anchor), True

    @cached_property
    def _units(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The names of the rows' units, and for each row its index into those and into the lives, or -1."""
        names, code = unit_codes(self.rows)
        return names, code, pd.Index(self._raw.unit).get_indexer(names)[code]

    @cached_property
    def _restarted(self) -> np.ndarray:
        """[lives] a unit whose counter has started again stays raw, since no time says which life a row is of."""
        (names, code, life), whole = self._units, np.zeros(len(self._raw), bool)
        if not self.cutter.clock.has_dates:
            resets = self.cutter.resets(
                self.rows, names, code, sort_order(code, self.rows["time"].to_numpy())
            )
            whole[[] if resets is None else life[(resets > 0) & (life >= 0)]] = True
        return whole

    def rows_since(self, anchor: np.ndarray) -> pa.Table:
        """The rows that stay raw, given each life's anchor."""
        whole = self._restarted
        cutter, lives, rows, (names, code, life) = self.cutter, self._raw, self.rows, self._units
        time, clock = rows["time"].to_numpy(), cutter.clock
        keep = np.ones(len(time), bool)
        if len(lives):
            keep = ~(clock.slot(time) < clock.slot(anchor)[life]) & (time > lives.began[life])
            if (idle := cutter.columns.idle(rows)) is not None:
                keep &= ~idle
            for curve in cutter.columns.curves:  # its early curves, with which every later one is compared
                read = np.flatnonzero(~np.isnan(lives.values(point_names(curve)[:1])[0]))
                early = read[
                    np.arange(len(read)) - np.searchsorted(lives.life[read], lives.life[read]) < EARLY
                ]
                until = np.full(len(lives), -np.inf)
                until[lives.life[early]] = clock.slot(lives.time[early])
                keep |= (clock.slot(time) <= until[life]) & (time > lives.began[life])
            keep |= (time == lives.last_seen[life]) | whole[life]
        keep |= cutter.deciding(rows)
        if cutter.night:
            keep |= cutter.night.hides(rows, clock)
        # By unit, so that the next night reads each unit's rows from one place.
        kept = np.flatnonzero(keep)
        return rows.take(kept[np.argsort(code[kept].astype(np.min_scalar_type(len(names))), kind="stable")])
