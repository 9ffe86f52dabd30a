"""A count of the markers, such as 9999, that were read as missing: a stored fleet no longer shows them."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.readers.trust import HUGE

MOST_COUNTS = 2000
Marker = tuple[str, float, str]  # column, value and unit; the unit is empty where there are too many


def count_markers(table: pa.Table, as_written: dict[str, pa.Array]) -> Counter[Marker]:
    """How often each marker stood in each unit's column.

    `as_written` holds the columns of a log's `table` that lost some, as they were before.
    """
    counts: Counter[Marker] = Counter()
    for name, values in as_written.items():
        numbers = values.to_numpy(zero_copy_only=False)
        lost = pc.is_null(table[name]).to_numpy() & ~np.isnan(numbers)
        found = pa.table({"value": numbers[lost].clip(-HUGE, HUGE), "unit": table["unit"].filter(lost)})
        for row in found.group_by(["value", "unit"]).aggregate([([], "count_all")]).to_pylist():
            counts[name, row["value"], row["unit"]] = row["count_all"]
        counts = bounded(counts)
    return counts


def bounded(counts: Counter[Marker]) -> Counter[Marker]:
    """The counts by unit while that is a short list, and else only by column."""
    if len(counts) <= MOST_COUNTS and all(unit for _, _, unit in counts):
        return counts
    totals: Counter[Marker] = Counter()
    for (name, value, _), count in counts.items():
        totals[name, value, ""] += count
    return totals
