"""Which facts about units say something of their lives."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rulray.features.leaks import names_the_answer
from rulray.features.lifetimes import survival
from rulray.fleet.records import plain_names
from rulray.readers.facts import AGE_AT_START
from rulray.readers.sheet import find

MOST_FACTS, MOST_LEVELS = 12, 1000
FEWEST_UNITS = 3  # of a category; with fewer it would only name the unit
LUCK = 0.02  # the chance that a file of useless facts has one of them used
SAME_ORDER = 0.98  # a fact that ranks the failed units this well is their life, written down afterwards
_AFTERWARDS = re.compile(
    r"(cycle|total|actual).?life|(^|[^a-z])eol|end.?of.?life|fail(ed|ure).?(at|on|date|time)"
)


@dataclass(frozen=True)
class Fact:
    """A category has `levels`; a number has none."""

    name: str
    levels: tuple[str, ...] = ()

    def values(self, facts: pd.DataFrame | None, units: np.ndarray) -> np.ndarray:
        """[units] the number, or the index of the level. NaN where it is missing, or training did not see it."""
        column = None if facts is None else find(list(facts.columns), self.name)
        if facts is None or column is None:
            return np.full(len(units), np.nan)
        given = facts[column].reindex(units)
        if not self.levels:
            return np.asarray(pd.to_numeric(given, errors="coerce").to_numpy(float))
        index = pd.Index(self.levels).get_indexer(plain_names(given))
        return np.where(index < 0, np.nan, index)


def useful_facts(facts: pd.DataFrame, lives: pd.DataFrame) -> tuple[tuple[Fact, ...], dict[str, str]]:
    """The facts that go with longer or shorter `lives` beyond luck, and why each of the others is left out.

    A model would tell its training units apart by any other, and learn their lives by heart.
    """
    from scipy import sparse  # slow to load

    excess, dropped = _excess_failures(lives), {}
    units, names = excess.index.to_numpy(), [name for name in facts.columns if name != AGE_AT_START]
    longest, groups = (lives.entry + lives.span)[lives.failed].groupby(lives.unit).max(), {}
    for name in names:
        fact = _fact(name, facts[name].reindex(units).dropna())
        if names_the_answer(name) or _AFTERWARDS.search(name.lower()) or _is_life(fact, facts, longest):
            dropped[name] = "gives the answer away"
        elif fact is None:
            dropped[name] = "a fact that does not sort the units into groups"
        else:
            groups[fact] = _columns(fact, fact.values(facts, units))
    used: list[Fact] = []
    for _ in range(2):  # one fact can hide another, which shows only beside it
        known = sparse.hstack([sparse.csr_array(np.ones((len(units), 1))), *map(groups.get, used)])
        luck = {fact: _chance_of_luck(known, x, excess.to_numpy()) for fact, x in groups.items()}
        used += [fact for fact in sorted(luck, key=luck.__getitem__) if luck[fact] < LUCK / len(names)]
    no_link = "a fact that shows no link with how long lives last"
    dropped |= {fact.name: no_link for fact in groups if fact not in used}
    dropped |= {fact.name: f"not among the {MOST_FACTS} most telling facts" for fact in used[MOST_FACTS:]}
    return tuple(fact for fact in groups if fact.name not in dropped), dropped


def _fact(name: str, values: pd.Series) -> Fact | None:
    if pd.api.types.is_numeric_dtype(values):
        return Fact(name) if values[np.isfinite(values)].nunique() > 1 else None
    counts = plain_names(values).value_counts()
    levels = counts[counts >= FEWEST_UNITS].index[:MOST_LEVELS]
    return Fact(name, tuple(sorted(levels))) if len(levels) and len(counts) > 1 else None


def _columns(fact: Fact, values: np.ndarray) -> Any:
    """Sparse [units, columns]: one for each level, or a number's rank and its square, as it may act at both ends."""
    from scipy import sparse

    if fact.levels:
        known = np.flatnonzero(~np.isnan(values))
        return sparse.csr_array(
            (np.ones(len(known)), (known, values[known].astype(int))), (len(values), len(fact.levels))
        )
    rank = (pd.Series(values).rank(pct=True) - 0.5).fillna(0).to_numpy()
    return sparse.csr_array(np.column_stack([rank, rank**2]))


def _is_life(fact: Fact | None, facts: pd.DataFrame, longest: pd.Series) -> bool:
    if fact is None or fact.levels:
        return False
    both = pd.DataFrame({"fact": fact.values(facts, longest.index.to_numpy()), "life": longest}).dropna()
    return bool(both.nunique().min() >= 10 and abs(both.corr("spearman").to_numpy()[0, 1]) > SAME_ORDER)


def _excess_failures(lives: pd.DataFrame) -> pd.Series:
    """By unit: its failures, less those that the fleet's hazard gives for the ages that it ran through."""
    parts = []
    for _, own in lives.groupby("component"):
        span, failed, entry = (own[name].to_numpy() for name in ("span", "failed", "entry"))
        times, alive = survival(span, failed, entry)
        hazard = np.append(0, np.cumsum(1 - alive / np.maximum(np.append(1, alive[:-1]), 1e-300)))
        end, start = np.searchsorted(times, entry + span, "right"), np.searchsorted(times, entry)
        parts.append(pd.Series(failed - hazard[end] + hazard[start], own.unit))
    return pd.concat(parts).groupby(level=0).sum()


def _chance_of_luck(known: Any, added: Any, y: np.ndarray) -> float:
    """The F test of whether the columns `added` explain more of `y` [units] than those `known` already do."""
    from scipy import sparse, special

    def fitted(x: Any) -> tuple[float, int]:
        fit, _, rank, _ = np.linalg.lstsq((x.T @ x).toarray(), x.T @ y, rcond=1e-11)
        return float(np.square(y - x @ fit).sum()), int(rank)

    (before, fewer), (after, rank) = fitted(known), fitted(sparse.hstack([known, added]))
    if rank == fewer or len(y) <= rank:
        return 1.0
    ratio = (before - after) / (rank - fewer) / max(after / (len(y) - rank), 1e-12)
    return float(special.fdtrc(rank - fewer, len(y) - rank, max(ratio, 0)))
