"""What is kept beside the logs and renews nothing: facts about each unit, alarms and acknowledgements."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.core.searching import count_up_to
from rulray.core.storage import Location
from rulray.fleet.clock import DAY, Clock, Night
from rulray.fleet.events import record_times
from rulray.readers.events import ACKNOWLEDGED
from rulray.readers.facts import AGE_AT_START, read_alarms, read_unit_facts
from rulray.readers.layout import Layout

type Source = pd.DataFrame | str | os.PathLike[str] | None


def plain_names(names: pd.Series) -> pd.Series:
    """Names as they are compared: `Make A` and `make a ` are one, and so are 7.0 and `7`."""
    if pd.api.types.is_numeric_dtype(names):
        names = names.map("{:.15g}".format, na_action="ignore")
    return names.astype("str").str.strip().str.casefold()


@dataclass(frozen=True)
class Alarms:
    units: pd.Index
    # For each code, in order: the index into `units`, and the time.
    raised: dict[str, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(cls, table: pa.Table, clock: Clock, timezone: str | None, where: object) -> Alarms:
        time, day_end = record_times(table, clock, timezone, where, "alarms")
        unit, units = pd.factorize(table["unit"].to_pandas())
        # With a date alone, no reading of that day may know of the alarm, unless it stands for the whole day.
        rows = pd.DataFrame({"unit": unit, "time": time if clock.step >= DAY else day_end})
        rows = (
            rows.assign(code=plain_names(table["code"].to_pandas()))
            .drop_duplicates()
            .sort_values(["unit", "time"])
        )
        return cls(
            units,
            {str(code): (own.unit.to_numpy(), own.time.to_numpy()) for code, own in rows.groupby("code")},
        )

    def counts(self, code: str, unit: np.ndarray, since: np.ndarray, until: np.ndarray) -> np.ndarray:
        """How many alarms of this code came after `since` [..., n] and up to `until` [n], for each `unit` [n] (an
        index into `units`).
        """
        raised = self.raised.get(code, (np.empty(0, int), np.empty(0)))
        before, by_then = (count_up_to(*raised, unit, time) for time in (since, until))
        return np.maximum(by_then - before, 0)


class FleetLevels(NamedTuple):
    """What a whole fleet read beyond what its settings explain."""

    slots: np.ndarray  # of time, rising
    values: np.ndarray  # [slots, sensors]

    def at(self, slots: np.ndarray, lasting: float) -> tuple[np.ndarray, np.ndarray]:
        """The values [n, sensors] in `slots`, and whether a unit is alone then [n].

        They are NaN where too few were read. After `lasting` such slots a unit is alone, and they are 0.
        """
        place = np.searchsorted(self.slots, slots, "right") - 1
        since = slots - np.append(self.slots, -np.inf)[place]
        values = np.vstack([self.values, np.full((2, self.values.shape[1]), [[np.nan], [0]], "f4")])
        return values[np.select([since == 0, since > lasting], [place, -1], -2)], since > lasting


@dataclass(frozen=True)
class Records:
    facts: pd.DataFrame | None = None  # by unit
    alarms: Alarms | None = None
    acknowledged: pd.Series | None = None  # times, by unit
    levels: FleetLevels | None = None

    @classmethod
    def of(
        cls, facts: pa.Table | None, alarms: pa.Table | None, clock: Clock, timezone: str | None,
        events: pa.Table | None = None, night: Night | None = None,
    ) -> Records:  # fmt: skip
        acknowledged = None
        if events is not None and ACKNOWLEDGED in events.column_names:
            events = events.filter(events[ACKNOWLEDGED])
            time, latest = record_times(events, clock, timezone, "--events", "events")
            acknowledged = pd.Series(latest, events["unit"].to_pandas())[
                time < (night.end(clock) if night else np.inf)
            ]
        return cls(
            None if facts is None else facts.to_pandas().set_index("unit"),
            None if alarms is None else Alarms.of(alarms, clock, timezone, "--alarms"),
            acknowledged,
        )

    @property
    def has_ages(self) -> bool:
        return self.facts is not None and AGE_AT_START in self.facts

    def ages_at_start(self, units: np.ndarray) -> np.ndarray:
        """[units] each one's `age_at_start`, in the unit of RUL; NaN where unknown."""
        if self.facts is None or not self.has_ages:
            return np.full(len(units), np.nan)
        return self.facts[AGE_AT_START].reindex(units).to_numpy(float)


NO_RECORDS = Records()


def read_records(units: Source, alarms: Source, layout: Layout) -> dict[str, pa.Table]:
    """The tables `units` and `alarms`, of those that are given as a frame or a location."""
    given = {"units": (units, read_unit_facts), "alarms": (alarms, read_alarms)}
    return {
        name: read(source if isinstance(source, pd.DataFrame) else Location(source), layout)
        for name, (source, read) in given.items()
        if source is not None
    }


def check_units(table: pa.Table | None, units: np.ndarray, flag: str) -> None:
    """Refuse records that name none of the fleet's units.

    Names of which none matches are spelt in another way, or come from another fleet.
    """
    named = set() if table is None else set(table["unit"].unique().to_pylist())
    if named and named.isdisjoint(units):
        raise RulrayError(
            f"{flag}: none of its units ({some(sorted(named))}) is in the readings ({some(units)}). Spell them alike."
        )
