"""A bounded summary of a fleet, made batch by batch and merged: a row per life, and a sample of readings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from rulray.fleet.lives import Lives, offsets_of, ranges
from rulray.fleet.records import NO_RECORDS
from rulray.fleet.rows import Columns, stable_hash

RUN = 64  # consecutive readings, enough to see a sensor stick
SAMPLE_VALUES = 2_000_000


@dataclass(frozen=True)
class Survey:
    # unit, component, mode, failed, renewed, current, readings, aged (its entry is known),
    # entry, span, after (in steps), start and stop
    lives: pd.DataFrame
    sample: Lives  # runs cut from lives; their `age` and `remaining` are those of the whole life

    def of_units(self, units: Iterable[str]) -> Survey:
        wanted = pd.Index(units).unique()  # `isin` would turn each name into a Python object
        surveyed, sampled = (wanted.get_indexer(each.unit) >= 0 for each in (self.lives, self.sample))
        return Survey(self.lives[surveyed], self.sample.select(sampled))


def _runs_wanted(names: int) -> int:
    return max(SAMPLE_VALUES // (RUN * max(names, 20)), 100)


def _draw(runs: Lives, most: int) -> Lives:
    """A sample of runs of readings.

    The runs with the lowest hashes, which depend on neither the order nor the batches of the fleet.
    """
    codes, names = pd.factorize(runs.unit)
    unit = np.array([stable_hash(name) for name in names], np.uint64)[codes]
    key = pd.util.hash_array(unit ^ pd.util.hash_array(runs.time[runs.offsets[:-1]]))
    return runs.select(np.argsort(key)[:most])


def survey(lives: Lives, columns: Columns, share: float = 1.0) -> Survey:
    """The survey of one batch of lives. `share` is how much of the whole sample this batch may have to supply."""
    lives = lives.select(~lives.blank)
    table = pd.DataFrame(
        {
            "unit": pd.array(lives.unit, dtype="str"),
            "component": pd.array(lives.component, dtype="str"),
            "failed": lives.failed,
            "entry": np.nan_to_num(lives.entry),
            "aged": ~np.isnan(lives.entry),
            "mode": pd.array(lives.mode, dtype="str"),
            "renewed": lives.began > -np.inf,
            "current": lives.current,
            "readings": lives.lengths,
            "span": lives.span,
            "after": lives.after,
            "start": lives.time[lives.offsets[:-1]],
            "stop": lives.time[lives.last],
        }
    )
    counts = -(-lives.lengths // RUN)
    life = np.repeat(np.arange(len(lives)), counts)
    lengths = np.minimum(lives.lengths[life] - ranges(np.zeros_like(counts), counts) * RUN, RUN)
    runs = lives.pieces(life, slice(None), lengths)
    runs.after[:] = lives.remaining[runs.last]
    names = (*columns.sensors, *columns.settings)
    return Survey(table, joined([_draw(runs, int(_runs_wanted(len(names)) * share) + 20)], names))


def merge(surveys: list[Survey]) -> Survey:
    names = tuple(surveys[0].sample.columns)
    sample = _draw(joined([part.sample for part in surveys], names), _runs_wanted(len(names)))
    return Survey(pd.concat([part.lives for part in surveys], ignore_index=True), sample)


def joined(parts: list[Lives], names: tuple[str, ...]) -> Lives:
    """One Lives that holds only its own values."""
    plain = {f.name for f in fields(Lives)} - {"offsets", "row", "columns", "records"}
    offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
    return Lives(
        offsets=offsets,
        row=np.arange(offsets[-1]),
        columns=dict(zip(names, np.hstack([part.values(names) for part in parts]))),
        records=NO_RECORDS,
        **{name: np.concatenate([getattr(part, name) for part in parts]) for name in plain},
    )
