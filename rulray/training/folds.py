"""Which units each member of the ensemble never sees. Splits are always by unit."""

from __future__ import annotations

import numpy as np
import pandas as pd

from rulray.core.errors import RulrayError
from rulray.fleet.rows import stable_hash

ALWAYS = -1  # the fold of units that every member trains on
NEVER = -2  # of units that are left out altogether


def check_trainable(lives: pd.DataFrame, fleet: object, needs_network: bool) -> None:
    failing = lives.unit[lives.failed].nunique()
    if needs_network and failing < 2:
        raise RulrayError(
            f"{fleet} has {'failures of only one unit' if failing else 'no failures'}, and this needs those of two "
            "units: one to learn, one to check. `rulray train` with the default model needs none."
        )
    if lives.span[lives.failed].max() <= 0:
        raise RulrayError(
            f"{fleet}: every failed life has a single reading. Check the unit and time columns. "
            "If each row is a whole life, give the file to `rulray lifetimes`."
        )


def assign_folds(lives: pd.DataFrame, folds: int, seed: int) -> pd.Series:
    """A fold for each unit name. Units with failures come first, so each fold gets its share."""
    failed = lives.groupby("unit").failed.any()
    key = np.array([stable_hash(f"{seed} {name}") for name in failed.index])
    part = lives.get("component", pd.Series("", lives.index))
    # Among them, those of the part that fails most rarely.
    rank = part.map(lives.failed.groupby(part).sum().rank(method="first")).where(lives.failed, np.inf)
    fold = np.empty(len(failed), int)
    fold[np.lexsort((key, rank.groupby(lives.unit).min().to_numpy()))] = np.arange(len(failed)) % folds
    return pd.Series(fold, failed.index)


def ensemble_folds(lives: pd.DataFrame, members: int, seed: int) -> pd.Series:
    """Each unit's fold. Member m holds out fold m. Three or more share out all units; fewer hold out a fifth each."""
    folds = assign_folds(lives, members if members >= 3 else 5, seed)
    if len(failed := lives.unit[lives.failed].unique()) < 2:  # then only the survivors can be held out
        return folds.mask(folds.index.isin(failed) | (not len(failed)) | (members == 1), ALWAYS)
    return folds.where(folds < members, ALWAYS)


def is_trained_on(fold: pd.Series, members: int) -> pd.Series:
    """Whether at least one member learns from each unit."""
    return (fold == ALWAYS) | ((fold >= 0) & (members > 1))
