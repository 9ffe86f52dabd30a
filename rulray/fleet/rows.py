"""Readings in the one form that all computation takes: `unit` as text, and every other column as a float.

A category becomes a code that depends only on its text, so no list of categories has to be agreed first.
`_day`, where present, is the day (since 1970) on which a row arrived.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.errors import RulrayError, some
from rulray.fleet.clock import TIME_WORDS, time_kind, time_values
from rulray.fleet.curves import change_names
from rulray.readers.arrays import point_names

ORDER = "_order"  # beside a counter: the file's place in the listing times FILE_ROWS, plus the row's place
FILE_ROWS = 2.0**31
RESETS = "_counter_resets"  # in a stored fleet: how often the unit's counter had started again before the row
IDLE_WORDS = ("0", "false", "no", "off", "idle", "stop", "stopped", "standby", "down", "broken", "recovering")
RUNNING_WORDS = ("true", "yes", "on", "run", "running", "up", "active", "operating")

IN_SERVICE = "in_service"  # the one column of a fleet that has no sensors


@dataclass(frozen=True)
class Columns:
    """The roles of a fleet's columns."""

    sensors: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    running: str | None = None  # zero, or one of IDLE_WORDS, while the unit is idle
    categories: tuple[str, ...] = ()  # those of the above that hold text
    components: tuple[str, ...] = ()  # parts that are renewed apart; each has its own lives
    meter: str | None = None
    curves: tuple[str, ...] = ()  # some sensors are worked out from their points

    @property
    def no_sensors(self) -> bool:
        return self.sensors == (IN_SERVICE,)

    @property
    def derived(self) -> tuple[str, ...]:
        return tuple(name for curve in self.curves for name in change_names(curve))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns that are read from the files."""
        points = (name for curve in self.curves for name in point_names(curve))
        every = (*self.sensors, *self.settings, *filter(None, (self.running, self.meter)), *points)
        return tuple(name for name in dict.fromkeys(every) if name not in self.derived)

    @property
    def numbers(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.categories)

    @property
    def texts(self) -> tuple[str, ...]:
        """The columns to read as text. A running state can be 0 in one file and `off` in the next."""
        return tuple(name for name in self.names if name in self.categories or name == self.running)

    def require(self, found: Iterable[str], where: object) -> None:
        found = set(found)
        if missing := [name for name in self.names if name not in found]:
            raise RulrayError(
                f"{where} has no column {some(missing)}, which the model was trained on. "
                "Add it, or adapt the model with `rulray finetune`."
            )

    def idle(self, rows: pa.Table) -> np.ndarray | None:
        if self.running is None or self.running not in rows.column_names:
            return None
        return np.asarray(rows[self.running].to_numpy() <= 0)

    def states(self, texts: pa.Array) -> pa.Array:
        """1 for each spelling of running, 0 for idle, and null where it says neither."""
        words = texts.to_pandas().str.strip().str.casefold()
        number = pd.to_numeric(words.str.replace(",", "."), errors="coerce")
        # Where the state was text in training, the plant has its own words for running.
        runs = (number > 0) | words.isin(RUNNING_WORDS) | (self.running in self.categories)
        return pa.array(
            np.select([(number <= 0) | words.isin(IDLE_WORDS), runs], [0, 1], np.nan), from_pandas=True
        )


def stable_hash(text: str) -> int:
    """48 bits, the same in every process, which a float holds exactly."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest())


def category_code(text: str) -> float:
    return float(stable_hash(text.strip().casefold()))


def unit_codes(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names [units], in order of first appearance, and each row's index into them [rows]."""
    encoded = rows["unit"].dictionary_encode().combine_chunks()
    return encoded.dictionary.to_numpy(zero_copy_only=False), encoded.indices.to_numpy()


def sort_order(code: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Indices that sort by unit, then time. Files mostly come sorted, or a day at a time."""
    next_unit = np.diff(code)
    if (next_unit >= 0).all():
        if ((next_unit > 0) | (time[1:] >= time[:-1])).all():
            return np.arange(len(code))
    else:
        order = np.argsort(code.astype(np.min_scalar_type(code.max())), kind="stable")
        if ((np.diff(code[order]) > 0) | (np.diff(time[order]) >= 0)).all():
            return order
    return np.lexsort((time, code))


def to_rows(log: pa.Table, kind: str, where: object, roles: Columns | None = None) -> pa.Table:
    """The rows of a log that was read from `where`, whose time must be of `kind`. `roles` names its running state."""
    found = time_kind(log["time"].type)
    if found != kind and log.num_rows:
        zones = "number" not in (found, kind)
        remedy = "Give --timezone when you import." if zones else "Choose the right column with --time."
        raise RulrayError(
            f"{where}: time holds {TIME_WORDS[found]}, but {TIME_WORDS[kind]} are expected. {remedy}"
        )
    columns = {"unit": log["unit"], "time": time_values(log["time"])}
    for name, column in zip(log.column_names, log.columns):
        if name in columns:
            continue
        if name == "_day" and pa.types.is_date(column.type):
            column = column.cast(pa.int32()).cast(pa.float64())
        elif not pa.types.is_floating(column.type):
            texts = pc.unique(column).drop_null()
            if roles and name == roles.running:
                codes = roles.states(texts)
            else:
                codes = pa.array([category_code(text) for text in texts.to_pylist()], pa.float64())
            column = codes.take(pc.index_in(column, texts))
        columns[name] = column
    return pa.table(columns)


def join_rows(tables: Iterable[pa.Table]) -> pa.Table:
    """The tables' rows end to end. A column that a table lacks is missing in its rows."""
    empty = pa.table({"unit": pa.array([], pa.string()), "time": pa.array([], pa.float64())})
    return pa.concat_tables(list(tables) or [empty], promote_options="permissive")


def split_by_unit(rows: pa.Table, buckets: int) -> list[pa.Table]:
    """The rows in buckets of whole units. A unit goes to the same bucket in every process and on every night."""
    if buckets == 1:
        return [rows]
    names, codes = unit_codes(rows)
    bucket = np.array([stable_hash(name) % buckets for name in names], np.min_scalar_type(buckets))[codes]
    ends, rows = np.cumsum(np.bincount(bucket, minlength=buckets)), rows.combine_chunks()
    return [rows.take(part) for part in np.split(np.argsort(bucket, kind="stable"), ends[:-1])]
