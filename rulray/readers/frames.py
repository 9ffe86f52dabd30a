"""A pandas frame to a Sheet."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from rulray.core.errors import RulrayError
from rulray.readers.excel import column_of
from rulray.readers.layout import Layout
from rulray.readers.sheet import Sheet, check_names, plain

if TYPE_CHECKING:
    import pandas as pd

SOURCE = "frame"


def frame_sheet(frame: pd.DataFrame, layout: Layout) -> Sheet:
    """The frame as a Sheet. Named index levels count as columns, and so does an index of timestamps."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise RulrayError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    names = [str(name).strip() for name in frame.columns]
    check_names(SOURCE, names)
    series = {name: values for name, (_, values) in zip(names, frame.items())}
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or isinstance(values, pd.DatetimeIndex | pd.PeriodIndex):
            series.setdefault("time" if name is None else str(name).strip(), values.to_series())
    columns = {}
    for name, values in series.items():
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        try:
            # Arrow is slow to see it.
            is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiu"
            columns[name] = plain(pa.array(values.to_numpy() if is_plain else values, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # a column of mixed types
            columns[name] = column_of(values.astype(object).where(values.notna(), None).tolist(), layout)
    return Sheet(SOURCE, columns, np.arange(1, len(frame) + 1))
