"""The RUL table: `TABLE/date=YYYY-MM-DD/rul.parquet`. A night is one object, so it appears whole."""

from __future__ import annotations

import datetime as dt
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rulray.core.commit import COMMIT_FILES, UNFINISHED, commit
from rulray.core.errors import RulrayError, some
from rulray.core.outputs import claim_folder
from rulray.core.sheets import is_sheet
from rulray.core.spilling import mapped, spilled
from rulray.core.storage import Location
from rulray.core.stored import Format
from rulray.fleet.clock import Night
from rulray.scoring.quantiles import QUANTILES, with_quantiles
from rulray.scoring.usage import DATES, USE

# Version 2 adds columns, which `read_night` works out for earlier nights. The record only gains optional keys.
FORMAT = Format("table", (dict,))
COLUMNS = (
    "unit",
    "time",
    "rul",
    "rul_low",
    "rul_high",
    "at_least",
    "status",
    "detail",
    "cap",
    "rul_unit",
    "model",
)
# Every night has these too, empty where they do not apply: a reader takes the columns of all nights from the first.
OPTIONAL = {
    "failure_probability": pa.float64(),
    "horizon": pa.float64(),
    **dict.fromkeys(DATES, pa.date32()),
    **dict.fromkeys(USE, pa.float64()),
    "health": pa.float64(),
    "onset": None,  # a time
    "top_sensors": pa.string(),
    "rank": pa.int64(),
    "silent_for": pa.float64(),
    "stopped_by": pa.string(),
    "age": pa.float64(),
    "rests_on": pa.string(),
    "alert": pa.bool_(),
    "alert_sensors": pa.string(),
    "deviation": pa.float64(),
    "alert_reason": pa.string(),
    "fault": pa.string(),
}
MODES = ("mode", "mode_probability")  # only from a model that has learnt failure modes
_NIGHT = r"date=(\d{4}-\d\d-\d\d)/rul\.parquet"
CHANGES, MEMORY = "_changes.csv", "_changes.arrow"  # beside a night's rows; Parquet readers skip such names
_BESIDE = "|".join(map(re.escape, ("_run.json", CHANGES, MEMORY)))
_STATE = r"\d+\.arrow|\d+-\d+\.(recent|settled)|panel"  # the first is what 0.1 left
_OURS = rf"{_NIGHT}|date=\d{{4}}-\d\d-\d\d/({_BESIDE})|_state/(state\.json|[0-9a-f]{{12}}/({_STATE}))"
_OURS += f"|{COMMIT_FILES}"
ROWS_AT_ONCE = 250_000
KEYS: tuple[str, ...] = ("unit", "component")  # the columns that tell a night's rows apart


def key_columns(rows: pd.DataFrame) -> list[str]:
    """Those of KEYS that these rows use."""
    return [KEYS[0], *(name for name in KEYS[1:] if name in rows and rows[name].notna().any())]


def today() -> dt.date:
    return Night.tonight().date


def claim(table: Location) -> None:
    if is_sheet(table):
        raise RulrayError(
            f"{table} names a file, and a RUL table is a folder of nights. Give a name with no suffix; "
            "`rulray score` can also write one night as such a file."
        )
    claim_folder(table, "a RUL table", _OURS)


def _keys(rows: pa.Table) -> list[str]:
    return [name for name in KEYS if name in rows.column_names]


def complete(rows: pa.Table, ranked: bool = True) -> pa.Table:
    """The rows with every column of the table; they must have COLUMNS, and may have any of the others.

    They are in order of the unit's name, with unit 2 before unit 10, and then of the component.
    """
    rows, count = with_quantiles(rows), rows.num_rows
    given = dict(zip(rows.column_names, rows.columns))
    given.setdefault("alert", np.zeros(count, bool))
    if ranked and "health" in given and rows["rul"].null_count:
        given["rank"] = _ranks(rows)
    kinds = {name: kind or given["time"].type for name, kind in OPTIONAL.items()}
    empty = {kind: pa.nulls(count, kind) for kind in set(kinds.values())}
    names = [*_keys(rows), *COLUMNS[1:], *OPTIONAL, *QUANTILES, *(name for name in MODES if name in given)]
    rows = pa.table({name: given[name] if name in given else empty[kinds[name]] for name in names})
    if count < 2:
        return rows
    keys = rows.select(_keys(rows)).add_column(0, "length", pc.utf8_length(rows["unit"]))
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    return spilled(
        _taken(rows, order[first : first + ROWS_AT_ONCE]) for first in range(0, count, ROWS_AT_ONCE)
    )


def _taken(rows: pa.Table, indices: np.ndarray) -> pa.Table:
    """`rows.take(indices)`, without first copying each whole column into one piece."""
    if len(indices) == len(rows):
        return rows.take(indices)
    chosen = np.zeros(len(rows), bool)
    chosen[indices] = True
    return rows.filter(chosen).take(np.searchsorted(np.sort(indices), indices))


def _ranks(rows: pa.Table) -> pa.Array:
    """Each row's `rank`.

    Units that have a health but no RUL are ranked, the least healthy first. Equals share a rank.
    """
    units = rows.select(
        [name for name in ("rul", "health", "stopped_by") if name in rows.column_names]
    ).to_pandas()
    rank = units.health.where(units.rul.isna() & (units.get("stopped_by") != "retired")).rank(method="min")
    return pa.array(rank, pa.int64(), from_pandas=True)


def frames(rows: pa.Table) -> Iterator[pd.DataFrame]:
    """The rows a part at a time."""
    return (rows.slice(first, ROWS_AT_ONCE).to_pandas() for first in range(0, len(rows), ROWS_AT_ONCE))


def summary(date: dt.date, rows: pa.Table) -> dict[str, Any]:
    """The counts of units, statuses and alerts in a night's `complete` rows."""
    changes = [pc.not_equal(rows[name][1:], rows[name][:-1]).to_numpy() for name in _keys(rows)]
    if not np.any(changes, 0).all():
        raise AssertionError("a unit has more than one row")
    counts = {item["values"]: item["counts"] for item in pc.value_counts(rows["status"]).to_pylist()}
    alerts = pc.count_distinct(rows["unit"].filter(rows["alert"])).as_py()
    return {"date": str(date), "units": int(changes[0].sum()) + 1, "status": counts, "alerts": alerts}


def publish(
    table: Location,
    date: dt.date,
    rows: pa.Table,
    run: dict[str, Any],
    beside: dict[str, bytes | pa.Buffer] | None = None,
) -> dict[str, Any]:
    """Replace one night. `rows` are `complete`. Returns the record of the run.

    The record goes into the Parquet file's own metadata, and a copy beside it for people.
    """
    claim(table)
    _check_like_earlier(table, date, rows)
    published = dt.datetime.now(dt.UTC).isoformat(timespec="seconds")
    record = FORMAT.stamp(summary(date, rows)) | {"published": published, **run}
    rows = rows.replace_schema_metadata({"rulray": json.dumps(record)})
    repeating = ["component", "status", "detail", "cap", "rul_unit", "model", "horizon", "mode", "rests_on"]
    repeating += ["alert_sensors", *DATES, *USE]
    content = mapped(partial(pq.write_table, rows, row_group_size=ROWS_AT_ONCE, use_dictionary=repeating))
    night = table / f"date={date}"
    # What lies beside a night describes it, so it goes before the night does and comes after.
    for name in (MEMORY, CHANGES, "_run.json"):
        (night / name).remove()
    with commit(night) as pending:
        pending.publish({"rul.parquet": content, **(beside or {})})
    (night / "_run.json").write_json(record)
    return record


def _check_like_earlier(table: Location, date: dt.date, rows: pa.Table) -> None:
    kind, by_part = rows["time"].type, "component" in rows.column_names
    for other in [night for night in nights(table) if night != date][-1:]:
        with (table / f"date={other}/rul.parquet").open() as file:
            schema = pq.read_schema(file)
        if ("component" in schema.names) != by_part:
            theirs, ours = ("unit", "unit and part") if by_part else ("unit and part", "unit")
            raise RulrayError(
                f"{table} has a row for each {theirs}, and this model gives one for each {ours}; the nights could "
                "not be read together. Choose another table."
            )
        if (earlier := schema.field("time").type) != kind:
            raise RulrayError(
                f"{table} has nights whose time is {earlier}, and this fleet's is {kind}; they could not be "
                "read together. Choose another table."
            )


def nights(table: Location) -> list[dt.date]:
    paths = [file.location.below(table) for file in table.files()]
    if UNFINISHED in paths:
        raise RulrayError(f"{table} is incomplete: the backtest that wrote it was stopped. Run that again.")
    found = (re.fullmatch(_NIGHT, path) for path in paths)
    return sorted(dt.date.fromisoformat(match[1]) for match in found if match)


def read_night(table: Location, date: dt.date | None = None) -> tuple[pd.DataFrame, dict[str, Any]]:
    """One night's rows (the latest by default), and the record of its run."""
    dates = nights(table)
    if not dates:
        raise RulrayError(f"{table} holds no RUL table. Check the path, or run `rulray score`.")
    if date and date not in dates:
        raise RulrayError(f"{table} has no night {date}. It has {some(reversed(dates))}.")
    return open_night(table, date or dates[-1])


def open_night(
    table: Location, date: dt.date, units: pa.Array | None = None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """As `read_night`, for one that is known to be there; with `units`, only their rows."""
    file = table / f"date={date}/rul.parquet"
    try:
        with file.open() as handle:
            stored = pq.ParquetFile(handle, pre_buffer=True)
            groups = map(stored.read_row_group, range(stored.num_row_groups))
            rows = pa.concat_tables(
                group if units is None else group.filter(pc.is_in(group["unit"], units)) for group in groups
            )
        record = json.loads((rows.schema.metadata or {}).get(b"rulray", "null"))
    except (pa.ArrowException, ValueError) as error:
        raise RulrayError(f"{file} is damaged. Score that night again.") from error
    opened = FORMAT.open(record, file)
    if record["version"] == 1:
        from rulray.models.legacy.tables import silence_in_stored

        rows = complete(rows.append_column("silent_for", silence_in_stored(rows, opened))).drop_columns(
            "alert"
        )
    for name in (name for name in OPTIONAL if name not in rows.column_names):
        rows = rows.append_column(name, pa.nulls(len(rows), OPTIONAL[name]))
    return rows.to_pandas(), opened
