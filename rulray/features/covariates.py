"""The inputs that are not sensors: facts about the unit, and recent alarms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rulray.features.facts import Fact, useful_facts
from rulray.features.lifetimes import median_life
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.fleet.records import Alarms, Records

WINDOWS = (0.03, 0.12, 0.5)  # shares of the median life, over which alarms are counted
MOST_CODES, FEWEST_ALARMS = 16, 5  # rarer codes are counted together


@dataclass(frozen=True)
class Covariates:
    facts: tuple[Fact, ...] = ()
    alarms: tuple[tuple[str, ...], ...] = ()  # codes that are counted together
    windows: tuple[float, ...] = ()  # on the fleet's clock
    has_ages: bool = False  # it was trained with age_at_start

    @property
    def names(self) -> list[str]:
        """The names of the columns of `values`."""
        alarms = [f"alarm {codes[0]} {index}" for codes in self.alarms for index in range(len(self.windows))]
        return [*(f"fact {fact.name}" for fact in self.facts), *alarms]

    def values(self, lives: Lives, readings: np.ndarray) -> list[np.ndarray]:
        """Columns at `readings` (indices). No reading knows of a later alarm, nor of one from an earlier life."""
        life = lives.life_of(readings)
        columns = [fact.values(lives.records.facts, lives.unit)[life] for fact in self.facts]
        if self.alarms:
            alarms, time = lives.records.alarms or Alarms(pd.Index([]), {}), lives.time[readings]
            unit = alarms.units.get_indexer(lives.unit)[life]
            since = np.maximum(time - np.array(self.windows)[:, None], lives.began[life])
            for codes in self.alarms:
                columns += list(np.log1p(sum(alarms.counts(code, unit, since, time) for code in codes)))
        return columns


def fit_covariates(lives: pd.DataFrame, records: Records, clock: Clock) -> tuple[Covariates, dict[str, str]]:
    """The facts and alarm codes worth using, for a survey's `lives` that are trained on.

    Also returns the facts left out, with the reason.
    """
    facts, dropped = useful_facts(records.facts, lives) if records.facts is not None else ((), {})
    codes = _usual_codes(records.alarms, lives) if records.alarms else ()
    life = median_life(lives.span.to_numpy(), lives.failed.to_numpy()) if codes else 0
    windows = tuple(max(round(share * life), 2**index) * clock.step for index, share in enumerate(WINDOWS))
    return Covariates(facts, codes, windows if codes else (), records.has_ages), dropped


def _usual_codes(alarms: Alarms, lives: pd.DataFrame) -> tuple[tuple[str, ...], ...]:
    seen = lives.groupby("unit").agg({"start": "min", "stop": "max"})
    unit, span = alarms.units.get_indexer(seen.index), seen.to_numpy().T
    counts = pd.Series({code: alarms.counts(code, unit, *span).sum() for code in alarms.raised}, dtype=int)
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    own = counts[counts >= FEWEST_ALARMS].index[:MOST_CODES]
    rest = counts.drop(own)
    return (*((code,) for code in own), *([tuple(rest.index)] if rest.sum() >= FEWEST_ALARMS else []))
