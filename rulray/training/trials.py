"""The record of a search: its trials, and what they show together."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

RUNGS = (0.05, 0.2, 1.0)  # trials are judged after these shares of their training
MANY_TRIALS = 48
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchBudget:
    trials: int | None
    minutes: float | None = None

    @property
    def reduction(self) -> int:
        """At each rung, one in so many trials goes on. A small search could not spare more."""
        return 8 if (self.trials or 0) >= MANY_TRIALS else 4


@dataclass(frozen=True)
class Trial:
    number: int  # trial 0 is the defaults
    params: dict[str, Any]
    state: str  # finished, stopped or failed
    losses: list[float]  # at each rung reached: the held-out log loss, over that of age alone
    errors: list[float]  # and the RMSE
    cpu_seconds: float  # in its own thread
    elapsed: float  # seconds of the search when it ended
    failure: str = ""

    @property
    def loss(self) -> float:
        return self.losses[-1] if self.state != "failed" else np.nan

    @property
    def rmse(self) -> float:
        return self.errors[-1] if self.state != "failed" else np.nan


def leaders(trials: list[Trial]) -> list[Trial]:
    """Trials that were trained to the end, best first."""
    return sorted((trial for trial in trials if trial.state == "finished"), key=lambda trial: trial.loss)


def spell(params: dict[str, Any]) -> str:
    values = (f"{name} {value:{'.3g' if isinstance(value, float) else ''}}" for name, value in params.items())
    return ", ".join(values) or "the defaults"


def log_trials(trials: list[Trial]) -> None:
    """How the last of them ended, with the leaders for a live display."""
    best, last = leaders(trials), trials[-1]
    board = "\n".join(
        f"trial {trial.number:<4} loss {trial.loss:.3f}  RMSE {trial.rmse:.2f}  {spell(trial.params)}"
        for trial in best[:5]
    )
    outcome = last.failure.rstrip(".") or f"loss {last.loss:.3f}, RMSE {last.rmse:.2f}"
    leader = f"; trial {best[0].number} leads with {best[0].loss:.3f}" if best else ""
    log.info(
        f"trial {last.number} ({spell(last.params)}) {last.state}: {outcome}{leader}",
        extra={"leaders": board},
    )


def trial_table(trials: list[Trial]) -> pd.DataFrame:
    rows = [
        {
            "trial": trial.number,
            "state": trial.state,
            "loss": trial.loss,
            "first_rung_loss": trial.losses[0] if trial.losses else np.nan,
            "validation_rmse": trial.rmse,
            "first_rung_rmse": trial.errors[0] if trial.errors else np.nan,
            "trained_share": (0, *RUNGS)[len(trial.errors)],
            "cpu_seconds": trial.cpu_seconds,
            "elapsed": trial.elapsed,
            "failure": trial.failure,
            **trial.params,
        }
        for trial in sorted(trials, key=lambda trial: trial.number)
    ]
    return pd.DataFrame(rows)


def importance(table: pd.DataFrame, names: list[str]) -> dict[str, float]:
    """Each setting's share in explaining the error at the first rung, which every trial reaches."""
    import lightgbm

    tried = table[table.first_rung_loss.notna()]
    if len(tried) < 5 or not names:
        return {}
    x = np.stack([pd.factorize(tried[name], sort=True)[0] for name in names], 1)
    forest = {
        "boosting": "rf",
        "bagging_fraction": 0.7,
        "bagging_freq": 1,
        "min_data_in_leaf": 1 + len(tried) // 20,
    }
    data = lightgbm.Dataset(x, tried.first_rung_loss.rank(), params={"min_data_in_bin": 1})
    gains = lightgbm.train(forest | {"num_threads": 1, "verbose": -1}, data).feature_importance("gain")
    shares = gains / max(gains.sum(), 1e-12)
    return dict(sorted(zip(names, shares.tolist()), key=lambda item: -item[1]))


def verdict(defaults: list[float], winner: list[float]) -> dict[str, Any]:
    """Whether the search gained, from fresh seeds of both, since the winner's own trial was picked partly for its
    luck.
    """
    gain = float(np.mean(defaults) - np.mean(winner))
    noise = float(np.sqrt((np.var(defaults, ddof=1) + np.var(winner, ddof=1)) / 2))
    better = gain > 2 * noise
    text = (
        f"Over {len(winner)} fresh seeds the winner's loss is {np.mean(winner):.3f} and the defaults' "
        f"{np.mean(defaults):.3f}; seeds differ by {noise:.3f}. The winner "
        + (
            "beats the defaults by more than twice that noise."
            if better
            else "is not clearly better than the defaults."
        )
    )
    return {
        "defaults": defaults,
        "winner": winner,
        "gain": gain,
        "noise": noise,
        "beats_defaults": better,
        "text": text,
    }
