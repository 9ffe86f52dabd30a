"""A fleet that is known only from its work orders. A unit is taken to run from one order to the next."""

from __future__ import annotations

import datetime as dt
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.fleet.clock import DAY, Clock, Night, time_kind
from rulray.fleet.events import Events, components_in
from rulray.fleet.habits import with_lives
from rulray.fleet.lives import ranges
from rulray.fleet.records import check_units
from rulray.fleet.rows import IN_SERVICE
from rulray.readers.facts import AGE_AT_START
from rulray.readers.roles import word

INSTALLED = ("installed", "installdate", "installedon", "installationdate", "commissioned", "inservicedate")
MOST_ROWS = 3_000_000  # of a log; beyond that its step is more than a day


@dataclass(frozen=True)
class OrderBook:
    events: Events
    parts: tuple[str, ...]
    clock: Clock
    night: Night  # up to which it is complete
    # By unit: `since`, from when its first life is on record, or NaN if it has no known age; and its `age` then.
    units: pd.DataFrame
    facts: pd.DataFrame  # by unit

    @classmethod
    def of(
        cls, orders: pa.Table, where: str, units: pa.Table | None, date: dt.date | None, timezone: str | None
    ) -> OrderBook:
        """The book of these orders. With no `date`, it ends with its last order that is not in the future."""
        clock = Clock(time_kind(orders["time"].type), DAY, DAY)
        if not orders.num_rows or not clock.has_dates:
            raise RulrayError(
                f"{where} has no work orders with dates. Give the columns unit, time and event."
            )
        events = Events.from_table(orders, clock, timezone, where)
        past = events.time < (Night(date, timezone) if date else Night.tonight(timezone)).end(clock)
        if not past.any():
            raise RulrayError(f"{where} has no work order up to {date or 'today'}. Check --date.")
        events = events.select(past)
        last = pd.Timestamp(events.time.max(), unit="us", tz="UTC")
        night = Night(date or last.tz_convert((clock.kind == "zoned" and timezone) or "UTC").date(), timezone)
        check_units(units, pd.unique(events.unit), "--units")
        facts = pd.DataFrame() if units is None else units.to_pandas().set_index("unit")
        facts = facts.reindex(pd.Index(pd.unique(events.unit), dtype="str").union(facts.index))
        first = events.time.min()
        new = first - DAY * facts.reindex(columns=[AGE_AT_START])[AGE_AT_START]
        for name in [name for name in facts if word(name) in INSTALLED][:1]:
            days = pd.to_datetime(facts[name].astype("str"), format="%Y-%m-%d", errors="coerce")
            if (wrong := days.isna() & facts[name].notna()).any():
                raise RulrayError(
                    f"--units: {name} of {some(facts.index[wrong])} is no date. Write it as 2026-03-04."
                )
            new = ((days - pd.Timestamp(0)) / pd.Timedelta(microseconds=1) + DAY - 1).fillna(new)
            facts = facts.drop(columns=name)
        known = pd.DataFrame({"since": new.clip(lower=first), "age": (first - new).clip(lower=0)})
        known = known[~(known.since >= night.end(clock))]
        facts = facts.drop(columns=AGE_AT_START, errors="ignore")
        book = cls(events, components_in(orders, where), clock, night, known, facts)
        lives = book.lives().dropna(subset="entry").assign(current=True, renewed=False)
        return replace(book, clock=with_lives(clock, lives))

    def lives(self) -> pd.DataFrame:
        """unit, component, mode, failed, and in days span and entry, which is NaN where the age is not known."""
        return pd.concat(map(self._lives_of, self.parts or ("",)), ignore_index=True)

    def _lives_of(self, part: str) -> pd.DataFrame:
        names, end = self.units.index.to_numpy(), self.night.end(self.clock) - 1
        code, events = self.events.of_component(part).endings(
            names, np.full(len(names), end), self.clock, self.night
        )
        unit = np.repeat(np.arange(len(names)), np.bincount(code, minlength=len(names)) + 1)
        ended = code + np.arange(len(code))

        def put(usual: object, at: np.ndarray, values: np.ndarray) -> np.ndarray:
            column = np.full(len(unit), usual, values.dtype)
            column[at] = values
            return column

        since = self.units.since.fillna(self.events.time.min()).to_numpy()[unit]
        start, stop = put(since, ended + 1, events.time), put(end, ended, events.time)
        new = put(since - self.units.age.to_numpy()[unit], ended + 1, events.time)
        new = new[np.maximum.accumulate(put(np.arange(len(unit)), ended + 1, (ended + 1) * ~events.repair))]
        lives = pd.DataFrame(
            {
                "unit": names[unit],
                "component": part,
                "mode": put("", ended, events.mode),
                "failed": put(False, ended, events.failed),
                "entry": (start - new) / DAY,
                "span": (stop - start) / DAY,
            }
        )
        return lives[(stop > start) & ~put(False, ended + 1, events.retired)]

    def notes(self) -> list[str]:
        lives = self.lives()
        # What came before a unit's first service is not missed.
        unknown = lives.failed[lives.entry.isna() & (lives.failed | ~lives.unit.isin(self.events.unit))]
        remark = (
            f"{len(unknown):,} lives, of which {unknown.sum():,} failed, are left out, since nothing says when they "
            "began; to count them, give each unit's date as the column installed in --units"
        )
        return [f"the records are taken to be complete up to {self.night.date} (see --date)"] + (
            [remark] if len(unknown) else []
        )

    def log(self, step: float | None) -> tuple[pa.Table, pa.Table, float]:
        """A reading for each `step` that each unit was in service; the facts with the units' ages; and the step.

        A unit of unknown age begins at its first order. One with none has only the last reading.
        """
        units, events, last = self.units, self.events, self.night.end(self.clock) - DAY
        orders = pd.DataFrame({"unit": events.unit, "time": events.resume, "gone": events.retired})
        first = units.since.fillna(orders.groupby("unit").time.min())
        final = orders[events.component == ""].sort_values(["time", "gone"]).groupby("unit").last()
        stop = final.time[final.gone].reindex(units.index).fillna(last).clip(upper=last)
        step = step or DAY * max(math.ceil((stop - first).sum() / DAY / MOST_ROWS), 1)
        newest = np.ceil((last - stop) / step).to_numpy(int)
        counts = np.maximum(np.ceil((last - first.fillna(last)) / step).to_numpy(int) - newest, 1)
        rows = {
            "unit": pa.array(units.index, pa.string()).take(np.arange(len(units)).repeat(counts)),
            "time": self.clock.to_arrow(last - step * ranges(newest, counts)),
            IN_SERVICE: np.ones(counts.sum()),
        }
        age = units.age.mask(first.isna(), last - events.time.min()).clip(lower=0) / DAY
        facts = self.facts.reindex(units.index).assign(**({AGE_AT_START: age} if age.notna().any() else {}))
        return pa.table(rows), pa.Table.from_pandas(facts.rename_axis("unit").reset_index()), step
