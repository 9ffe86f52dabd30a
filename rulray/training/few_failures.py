"""The pretrained part of a model: which lives it is shown, and how much say it is expected to deserve."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rulray.models.pretrained.references import MOST_CENSORED, MOST_FAILED, References
from rulray.training.folds import NEVER
from rulray.training.task import ENOUGH_FAILURES, Task

# The pretrained part's weight at each number of failures, before the held-out units are heard.
FAILURES, WEIGHTS = (3, 5, 9, 15, ENOUGH_FAILURES), (1.0, 0.7, 0.5, 0.35, 0.15)
SHORTEST = 0.03  # of the longest failed life; one that ends sooner shows nothing of wear


def references(task: Task, without_fold: int = NEVER) -> References:
    """Failed lives of all lengths, and the censored ones that lasted longest."""
    lives = pd.concat(shard.lives for shard in task.shards).sort_values(["span", "fingerprint"])
    lives = lives[lives.fold != without_fold]
    failed, censored = lives[lives.failed], lives[~lives.failed]
    failed = failed[failed.span >= SHORTEST * failed.span.max()]
    # From the middle outwards by golden steps, so that any first few of them span the lengths.
    places = (0.5 + 0.618034 * np.arange(4 * MOST_FAILED)) % 1 * len(failed)
    failed = failed.iloc[pd.unique(places.astype(int))[:MOST_FAILED]]
    shown = pd.concat(
        [failed, censored[(censored.readings > 2) & censored.means.notna()].tail(MOST_CENSORED)]
    )
    return References.of(
        np.stack(list(shown.means)), shown.span.to_numpy(), len(failed), censored.span.to_numpy()
    )


def expected_weight(task: Task) -> float:
    """The pretrained network's share before any unit is judged.

    A network that starts from a base has learnt from another fleet's failures too.
    """
    return float(np.interp(task.failures, FAILURES, WEIGHTS)) / (2 if task.base else 1)
