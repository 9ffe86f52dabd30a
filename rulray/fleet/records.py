"""What is kept beside the logs and renews nothing: facts about each unit, and alarms."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.core.searching import count_up_to
from rulray.core.storage import Location
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.events import record_times
from rulray.readers.facts import AGE_AT_START, read_alarms, read_unit_facts
from rulray.readers.layout import Layout

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


def plain_names(names: pd.Series) -> pd.Series:
    """As names are compared: `Make A` and `make a ` are one, and so are 7.0 and `7`."""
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
        """Those after `since` [..., n] and up to `until` [n], of each `unit` [n] (an index into `units`)."""
        raised = self.raised.get(code, (np.empty(0, int), np.empty(0)))
        before, by_then = (count_up_to(*raised, unit, time) for time in (since, until))
        return np.maximum(by_then - before, 0)


@dataclass(frozen=True)
class Records:
    facts: pd.DataFrame | None = None  # by unit
    alarms: Alarms | None = None

    @classmethod
    def of(
        cls, facts: pa.Table | None, alarms: pa.Table | None, clock: Clock, timezone: str | None
    ) -> Records:
        return cls(
            None if facts is None else facts.to_pandas().set_index("unit"),
            None if alarms is None else Alarms.of(alarms, clock, timezone, "--alarms"),
        )

    @property
    def has_ages(self) -> bool:
        return self.facts is not None and AGE_AT_START in self.facts

    def ages_at_start(self, units: np.ndarray) -> np.ndarray:
        """[units] in the unit of RUL; NaN where unknown."""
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
    """Names of which none matches are spelt in another way, or come from another fleet."""
    named = set() if table is None else set(table["unit"].unique().to_pylist())
    if named and named.isdisjoint(units):
        raise RulrayError(
            f"{flag}: none of its units ({some(sorted(named))}) is in the readings ({some(units)}). Spell them alike."
        )
