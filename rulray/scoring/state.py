"""What a night keeps of each unit's current life, and how new rows join it.

The recent rows go through the very code of a full rescore. Before them lie the settled readings: the start of the
life (the baseline) and the rest of the model's window. The two overlap by the readings that scaling looks back on.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.features.scaling import Scaled
from rulray.fleet.clock import Night
from rulray.fleet.cutting import Cutter, sort_order
from rulray.fleet.lives import Lives, end_readings, offsets_of, ranges
from rulray.fleet.rows import join_rows, unit_codes
from rulray.models.model import Model
from rulray.readers.logs import FAILED
from rulray.scoring.latest import readings_at_once
from rulray.scoring.recent import ANCHORS, Recent
from rulray.scoring.settled import EMPTY, Settled
from rulray.scoring.status import lasting_mark
from rulray.scoring.usage import earliest_for_usage

SETTLE_AFTER = 8  # readings a unit; until then the settled ones are not written again


@dataclass(frozen=True)
class Advance:
    """One night of one bucket of units, or of one part of them."""

    recent: Recent  # as the night `earlier` left it
    settled: Sequence[Settled]
    new: pa.Table
    cutter: Cutter
    model: Model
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

    @cached_property
    def _anchors(self) -> dict[str, np.ndarray]:
        """[lives] those that still hold: a unit that has been renewed is raw from its start."""
        anchors = self._old_anchors
        same = anchors.began.to_numpy() == self._raw.began
        return {name: np.where(same, anchors[name].to_numpy(), np.nan) for name in ANCHORS[1:]}

    def lost(self) -> list[str]:
        """Units whose answer needs rows that are no longer raw. Nothing else counts while there are any."""
        clock, lives, anchors = self.cutter.clock, self._raw, self.recent.anchors
        began, anchor = self._old_anchors[["began", "anchor"]].to_numpy().T
        # An event that was withdrawn, or that lies among the settled readings, changes the baseline.
        lost = set(lives.unit[(lives.began < began) | ((lives.began > began) & (lives.began < anchor))])
        # Rows that lay in the earlier night's future are as new as those that arrived since.
        kept = self.recent.rows
        waiting = kept.select([name for name in ("unit", "time", "_day") if name in kept.column_names])
        waiting = waiting.filter(self.earlier.hides(waiting, clock)) if self.earlier else waiting.slice(0, 0)
        for arrived in filter(len, (self.new, waiting)):
            (names, code), time = unit_codes(arrived), arrived["time"].to_numpy()
            began, until = anchors.reindex(names)[["began", "until"]].to_numpy()[code].T
            late = (clock.slot(time) <= clock.slot(until)) & (time > began)
            if not clock.has_dates:  # a counter may have started again, which only the earlier lives can show
                late |= time <= np.minimum(began, 4 * clock.step)
            lost.update(names[np.unique(code[late])])
        return sorted(lost)

    @cached_property
    def _fresh(self) -> tuple[Lives, Scaled]:
        """The raw readings that can matter, with their true ages."""
        lives, anchors = self._raw, self._anchors
        at, skipped = np.flatnonzero(lives.time == anchors["anchor"][lives.life]), np.zeros(len(lives))
        skipped[lives.life[at]] = anchors["anchor_age"][lives.life[at]] - lives.age[at]
        lives = replace(lives, age=lives.age + skipped[lives.life]).ends(*self.model.memory)
        return lives, self.model.scale(lives)

    @cached_property
    def _joined(self) -> tuple[Lives, Settled, np.ndarray]:
        """The lives as a rescore would see them, all readings at hand, and the lives' indices into those."""
        (lives, scaled), until = self._fresh, self._anchors["until"]
        every = Settled.join([Settled.of(lives, scaled), *self.settled])
        old = len(lives) + pd.Index(every.unit[len(lives) :]).get_indexer(lives.unit)
        assert (old[np.isfinite(until)] >= len(lives)).all()
        overlap = np.bincount(lives.life[lives.time <= until[lives.life]], minlength=len(lives))
        starts = np.stack([every.offsets[old], lives.offsets[:-1] + overlap], 1)
        lengths = np.stack([np.diff(every.offsets)[old] * np.isfinite(until), lives.lengths - overlap], 1)
        ends, counts = end_readings(offsets_of(lengths.sum(1)), *self.model.memory)
        index = ranges(starts.ravel(), lengths.ravel())[ends]
        row = np.append(lives.row, -1).take(index, mode="clip")
        return replace(lives, offsets=offsets_of(counts), row=row, **every.of_lives(index)), every, index

    def batches(self) -> Iterator[tuple[Lives, Scaled]]:
        """The current lives, ready to be scored at their last readings."""
        if not len(self._raw):
            return
        (lives, every, index), known, done = self._joined, self._fresh[1].read, 0
        for batch in lives.batches(readings_at_once(self.model)):
            own, done = index[done : done + len(batch.time)], done + len(batch.time)
            raw, read = np.flatnonzero(own < known.shape[1]), np.zeros((len(known), len(own)), np.float32)
            read[:, raw] = known[:, own[raw]]
            yield batch, every.scaled(own, read)

    def settle(self, slack: int, must_settle: bool) -> tuple[pd.DataFrame, Settled | None]:
        """The next night's anchors, which leave at least `slack` readings raw; and the settled ones, if they change."""
        raw, anchors, settled = self._raw, self._anchors, None
        whole, (head, tail), overlap = self._restarted, self.model.memory, self.model.scaler.lookback
        slack, shortest = min(slack, tail - overlap), max(head, overlap + 1)
        can_settle = np.isfinite(anchors["until"]) | ((raw.lengths >= shortest + slack) & ~whole)
        spare = (raw.lengths - overlap - slack)[can_settle].sum()
        if len(raw) and (must_settle or spare > SETTLE_AFTER * len(raw)):
            lives, every, index = self._joined
            before = np.bincount(lives.life[lives.time <= anchors["until"][lives.life]], minlength=len(lives))
            first = lives.offsets[:-1][can_settle]
            stop = first + np.maximum(lives.lengths - slack, before)[can_settle]
            start = np.maximum(np.minimum(self._earliest_needed()[can_settle], stop - overlap), first + head)
            lengths = np.stack([np.full(len(first), head), stop - start], 1)
            kept = ranges(np.stack([first, start], 1).ravel(), lengths.ravel())
            settled = every.pieces(lives.unit[can_settle], index[kept], lengths.sum(1))
            anchors, at = {name: np.full(len(lives), np.nan) for name in anchors}, stop - overlap
            for name, values in zip(anchors, (lives.time[at], lives.age[at], lives.time[stop - 1])):
                anchors[name][can_settle] = values
        return pd.DataFrame({"began": raw.began, **anchors}, raw.unit), settled

    def _earliest_needed(self) -> np.ndarray:
        """[lives] the joined reading from which each life's end must be kept; it can lie before the life.

        Before the model's window, three things matter: a value that stands in for a missing one, a reading
        that sets a status, and the weeks that show the unit's usage.
        """
        model, (lives, every, index) = self.model, self._joined
        incomplete, flagged = (every.readings_marked(of)[index] for of in (EMPTY, lasting_mark(model)))
        (head, tail), whole = model.window, np.append(0, np.flatnonzero(~incomplete))
        stands_in = whole[np.searchsorted(whole, np.maximum(lives.offsets[1:] - tail, 0), side="right") - 1]
        flags = np.append(np.flatnonzero(flagged | lives.conflict), len(index))
        flag = flags[np.searchsorted(flags[:-1], lives.offsets[:-1] + head)]
        return np.asarray(np.min([stands_in, flag, earliest_for_usage(model.clock, lives)], 0))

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

    def rows_since(self, anchors: pd.DataFrame) -> pa.Table:
        """Those that stay raw, given what `settle` returned."""
        anchor, whole = anchors.anchor.to_numpy(), self._restarted
        cutter, lives, rows, (names, code, life) = self.cutter, self._raw, self.rows, self._units
        time, clock = rows["time"].to_numpy(), cutter.clock
        keep = np.ones(len(time), bool)
        if len(lives):
            keep = ~(clock.slot(time) < clock.slot(anchor)[life]) & (time > lives.began[life])
            if (idle := cutter.columns.idle(rows)) is not None:
                keep &= ~idle
            keep |= (time == lives.last_seen[life]) | whole[life]
        if cutter.dates_entry:  # a unit's first row tells which life began before the log
            first = np.full(len(names), np.inf)
            np.minimum.at(first, code, time)
            keep |= time == first[code]
        if FAILED in rows.column_names:
            keep |= rows[FAILED].to_numpy() == 1
        if cutter.night:
            keep |= cutter.night.hides(rows, clock)
        # By unit, so that the next night reads each unit's rows from one place.
        kept = np.flatnonzero(keep)
        return rows.take(kept[np.argsort(code[kept].astype(np.min_scalar_type(len(names))), kind="stable")])
