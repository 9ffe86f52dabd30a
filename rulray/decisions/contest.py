"""Whether a challenger's survival curves are better than those of the model in use."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rulray.decisions.predictions import RISKS, risks_in
from rulray.fleet.lives import Lives
from rulray.models.judge import Outcomes
from rulray.models.model import TrainedModel
from rulray.scoring.latest import readings_at_once

READINGS_A_LIFE = 40
WORTH_A_CHANGE = 0.05  # of the log loss


def risks_of(model: TrainedModel, lives: Lives, horizons: np.ndarray) -> pd.DataFrame:
    """For readings spread over each life: unit, component, life, time, to_end, failed, weight and RISKS."""
    frames = []
    for part, own in model.split(lives.select(~lives.blank)):
        for batch in own.batches(10 * readings_at_once(model)) if part.gives_rul and len(own) else ():
            every = -(-batch.lengths // READINGS_A_LIFE)[batch.life]
            taken = np.flatnonzero((batch.lengths[batch.life] - 1 - batch.position) % every == 0)
            life, risks = batch.life[taken], risks_in(part.estimate(batch, taken), model.cap, horizons)
            facts = {name: getattr(batch, name)[life] for name in ("unit", "component", "failed")}
            facts |= {
                "life": batch.time[batch.offsets[life]],
                "time": batch.time[taken],
                "weight": every[taken],
            }
            to_end = batch.remaining[taken] * model.clock.units_per_step
            frames.append(pd.DataFrame(risks, columns=RISKS).assign(**facts, to_end=to_end))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def contest(current: pd.DataFrame, challenger: pd.DataFrame, horizons: np.ndarray) -> dict[str, Any]:
    """The verdict on two frames from `risks_of`.

    The challenger is better if its log loss is surely lower by WORTH_A_CHANGE.
    """
    both = current.merge(challenger, on=["unit", "component", "time"], suffixes=("", " new"))
    outcomes = Outcomes.from_frame(both.assign(life=both.groupby(["component", "life"]).ngroup()))
    old, new = both[RISKS].to_numpy(), both[[f"{name} new" for name in RISKS]].to_numpy()
    gain = outcomes.gain(new, old, horizons)
    return {
        "lives": len(np.unique(outcomes.life)),
        "failures": outcomes.failures,
        "error": {
            "current": outcomes.log_loss(old, horizons),
            "challenger": outcomes.log_loss(new, horizons),
        },
        "gain": gain._asdict(),
        "better": gain.low > WORTH_A_CHANGE,
    }
