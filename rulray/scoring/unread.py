"""Units that have work orders and no readings, which get an answer from their age and facts."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rulray.fleet.clock import time_values
from rulray.fleet.cutting import Cutter
from rulray.models.basis import AGE, FACTS
from rulray.models.model import TrainedModel
from rulray.scoring.latest import Scored, ScoringOptions, score_latest
from rulray.scoring.orders import unlike


def with_unread(rows: pa.Table, model: TrainedModel, cutter: Cutter, options: ScoringOptions) -> pa.Table:
    """The `rows`, and one for each unit that has only work orders, as of the newest of them.

    Only dates say how long such a unit has run.
    """
    if not (
        model.clock.has_dates and model.gives_rul and model.predictor.tracker and len(cutter.events.unit)
    ):
        return rows
    now = pc.max(time_values(rows["time"])).as_py()
    named = pa.array(pd.unique(cutter.events.unit[cutter.events.resume < now]), pa.string())
    names = unlike(named.filter(pc.invert(pc.is_in(named, rows["unit"].combine_chunks()))).to_pylist(), rows)
    if not names:
        return rows
    lives = cutter.cut(pa.table({"unit": pa.array(names, pa.string()), "time": np.full(len(names), now)}))
    more = Scored.join(score_latest(model, lives, ScoringOptions(options.horizon))).rows
    parts = more["component"].to_pylist() if model.parts else [""] * len(more)
    bases = pa.array(
        FACTS if getattr(model.parts.get(part, model).predictor, "by_facts", None) else AGE for part in parts
    )
    running = pc.is_null(more["stopped_by"])
    for name, text in {
        "status": "ok",
        "detail": "known only from its work orders",
        "rests_on": bases,
    }.items():
        more = more.set_column(more.column_names.index(name), name, pc.if_else(running, text, more[name]))
    more = more.set_column(
        more.column_names.index("_duty"), "_duty", pa.repeat(float(model.clock.busy), len(more))
    )
    more = more.drop_columns([name for name in ("health", "onset") if name in more.column_names])
    return pa.concat_tables([rows, more], promote_options="default")
