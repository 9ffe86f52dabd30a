"""What a policy would have cost: the plan, an alarm threshold or a fixed age, beside running to failure.

A policy's cost rate is its total cost over the total time that the units ran. Each life counts from its first row.
One that is censored before its service costs nothing, and counts for as long as it was seen.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rulray.decisions.costs import Costs
from rulray.models.age import AgeCurve

RIVALS = ("run_to_failure", "fixed_interval")
AS_RECORDED = "as_recorded"  # what the plant really did, if it serviced any unit
FOLDS = 5
GROUPS, DRAWS = 100, 2000  # of the bootstrap, which draws groups of whole units


@dataclass(frozen=True)
class Replay:
    """The recorded lives, on which policies are tried; arrays are [lives].

    A policy is the time of each life's service, from its first row; inf for none.
    """

    frame: pd.DataFrame
    life: np.ndarray  # [rows]
    group: np.ndarray
    part: np.ndarray
    entry: np.ndarray  # the age at the first row
    length: np.ndarray
    failed: np.ndarray
    costs: Costs

    @classmethod
    def of(cls, frame: pd.DataFrame, costs: Costs) -> Replay:
        """The lives in rows that are in order within each: unit, life, age, to_end, failed, and maybe component and
        entry.
        """
        life = frame.groupby(["unit", "life"], sort=False).ngroup().to_numpy()
        lives = frame.iloc[np.unique(life, return_index=True)[1]]
        part = lives.get("component", pd.Series("", lives.index))
        facts = (part, lives.age + lives.get("entry", 0), lives.to_end, lives.failed)
        group, (part, entry, length, failed) = pd.factorize(lives.unit)[0] % GROUPS, map(np.asarray, facts)
        return cls(frame, life, group, part, entry, length, failed, costs)

    def after(self, wait: pd.Series) -> np.ndarray:
        """The earliest work that any row orders. `wait` [rows] is the time until it; NaN if the row orders none."""
        left = (self.frame.to_end - wait).groupby(self.life).max().fillna(-np.inf)
        return np.asarray(self.length - left.to_numpy())

    def at_alarm(self, threshold: float) -> np.ndarray:
        return self.when(self.frame.risk >= threshold)

    def when(self, due: pd.Series) -> np.ndarray:
        return self.after(pd.Series(self.costs.lead_time, due.index).where(due))

    def at_age(self, age: float | np.ndarray) -> np.ndarray:
        """The policy of servicing at a fixed age.

        Under such a policy, a unit that is already older would not be there. NaN leaves it out.
        """
        return np.where(self.entry > age, np.nan, age - self.entry)

    def best_ages(self, which: np.ndarray | bool = True) -> dict[str, float]:
        """By part, the fixed interval that would have cost least on these lives; inf for never."""
        ages, step = {}, max(float((self.entry + self.length).max()), 1e-9) / 1e4
        for part in pd.unique(self.part):
            own = which & (self.part == part)
            ages[part] = np.inf
            if self.failed[own].any():
                curve = AgeCurve.fit(self.length[own] / step, self.failed[own], self.entry[own] / step)
                ages[part] = step * self.costs.best_interval(curve)[0]
        return ages

    def ages_of(self, ages: dict[str, float]) -> np.ndarray:
        return np.asarray(pd.Series(self.part).map(ages).fillna(np.inf), float)

    def fair_ages(self) -> np.ndarray:
        """Each life's fixed interval, chosen on other units."""
        fold = self.group % FOLDS
        each = np.stack([self.ages_of(self.best_ages(fold != index)) for index in range(FOLDS)])
        return np.asarray(each[fold, np.arange(len(fold))])

    def outcome(self, service: np.ndarray, which: np.ndarray | bool = True) -> dict[str, float]:
        """What a policy would have cost, and prevented.

        The cost rate is NaN if no unit got to run. Unused life is known only of lives that failed.
        """
        which = which & ~np.isnan(service)
        service, length, failed = service[which], self.length[which], self.failed[which]
        serviced, ran = service < length, np.minimum(service, length)
        failures, time = int((failed & ~serviced).sum()), float(ran.sum())
        cost = failures * self.costs.failure + int(serviced.sum()) * self.costs.service
        return {
            "failures": failures,
            "services": int(serviced.sum()),
            "unused_life": float((length - ran)[failed].mean()) if failed.any() else np.nan,
            "time_run": time,
            "cost": cost,
            "cost_rate": cost / time if time else np.nan,
        }

    @cached_property
    def renewed(self) -> np.ndarray:
        """Which lives a recorded service ended: they did not fail, and their part went on to another."""
        unit = self.frame.unit.to_numpy()[np.unique(self.life, return_index=True)[1]]
        return (
            ~self.failed
            & pd.DataFrame({"unit": unit, "part": self.part}).duplicated(keep="last").to_numpy()
            & ("ending" in self.frame)
        )

    def beside_records(self, service: np.ndarray, which: np.ndarray) -> tuple[float, float]:
        """The cost and the time run, with the recorded services still done unless the policy came first."""
        outcome, kept = self.outcome(service, which), which & self.renewed & (service >= self.length)
        return outcome["cost"] + self.costs.service * kept.sum(), outcome["time_run"]

    def compare(self, ages: np.ndarray, **ours: np.ndarray) -> dict[str, Any]:
        """Each policy's outcome, and the share of each rival's cost that the first of `ours` saves."""
        services, judged = (
            dict(zip(RIVALS, (self.at_age(np.inf), self.at_age(ages)))) | ours,
            next(iter(ours)),
        )
        groups = np.unique(self.group)
        draws = np.random.default_rng(0).multinomial(len(groups), [1 / len(groups)] * len(groups), DRAWS)
        weights, rates = np.vstack([np.ones(len(groups)), draws]), {}
        with np.errstate(divide="ignore", invalid="ignore"):
            for name in (*RIVALS, judged):
                parts = pd.DataFrame(self.outcome(services[name], self.group == group) for group in groups)
                rates[name] = weights @ parts.cost.to_numpy() / (weights @ parts.time_run.to_numpy())
            saved = {name: _estimate(1 - rates[judged] / rates[name], len(groups)) for name in RIVALS}
            if self.renewed.any():
                own = [
                    [self.beside_records(each, self.group == group) for group in groups]
                    for each in (services[judged], services[RIVALS[0]])
                ]
                with_ours, recorded = (np.divide(*(weights @ np.array(each)).T) for each in own)
                saved = {AS_RECORDED: _estimate(1 - with_ours / recorded, len(groups))} | saved
        return {
            "costs": vars(self.costs),
            "interval": float(np.median(ages)),
            "policies": {name: self.outcome(service) for name, service in services.items()},
            "policy": judged,
            "saving": saved,
        }


def _estimate(values: np.ndarray, groups: int) -> dict[str, float]:
    """A share with its 90% interval. The first value is the estimate, and the rest its bootstrap."""
    drawn = values[1:][~np.isnan(values[1:])]
    enough = groups > 1 and len(drawn) and np.isfinite(values[0])
    low, high = np.quantile(drawn, [0.05, 0.95], method="nearest") if enough else (np.nan, np.nan)
    return {"share": float(values[0]), "low": float(low), "high": float(high)}


def replay_readings(frame: pd.DataFrame, costs: Costs) -> dict[str, Any] | None:
    """The costs of a plan that is made at every reading, and orders the work where it is `due`.

    None for only one unit.
    """
    if frame.unit.nunique() < 2:
        return None
    lives = Replay.of(frame, costs)
    gaps = frame.age.groupby(lives.life).diff().dropna()
    just_before = lives.length - np.minimum(gaps.median() if len(gaps) else 0, lives.length / 2)
    foreseen = np.where(lives.failed, just_before, np.inf)
    result = lives.compare(lives.fair_ages(), plan=lives.when(frame.due), perfect_foresight=foreseen)
    _, usual, ours, best = (policy["cost_rate"] for policy in result["policies"].values())
    closed = (usual - ours) / (usual - best) if usual > best else np.nan
    return {"lives": len(lives.length), **result, "gap_closed": closed}


def saving_in_words(policy: str, compared: dict[str, Any]) -> str:
    """A sentence on the result of `Replay.compare`. `policy` is the subject of the sentence."""
    saving = compared["saving"]
    if not compared["policies"][compared["policy"]]["time_run"]:
        return f"{policy} would have serviced every unit at once, so it is of no use here."
    parts, rivals = (
        [],
        dict(zip((*RIVALS, AS_RECORDED), ("running to failure", "a fixed interval", "what was really done"))),
    )
    # Where no fixed interval pays, the best one is to run to failure.
    for name in [name for name in saving if name != RIVALS[1] or saving[name] != saving[RIVALS[0]]]:
        share, low, high = saving[name].values()
        if np.isfinite(share):
            amount = f"{abs(share):.0%} {'less' if share > 0 else 'more'} than"
            sure = "" if low > 0 or high < 0 else " (which could be luck)"
            parts.append(
                f"the same as {rivals[name]}" if abs(share) < 0.005 else f"{amount} {rivals[name]}{sure}"
            )
    return f"{policy} would have cost {' and '.join(parts)}." if parts else ""
