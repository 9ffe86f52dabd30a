"""A bounded sample of the fleet's readings, on which members are judged, and companions and calibration fitted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from rulray.features.inputs import CONTEXT, Inputs
from rulray.fleet.lives import ranges
from rulray.models.companions import EVERYTHING, Summary, joined, summarise
from rulray.models.curve import Curve
from rulray.models.design import Design
from rulray.models.layers import Network
from rulray.training.damage import UNKNOWN, damaged
from rulray.training.folds import NEVER, VALIDATION
from rulray.training.outcomes import FollowUp, Outcomes
from rulray.training.segments import LATEST_RESTART
from rulray.training.shards import Shard
from rulray.training.task import Task

MOST_SHARDS = 20
VALUES_AT_ONCE = 800_000
ROUND_READINGS, FINAL_READINGS = 2000, 8000
MANY_SENSORS = 100  # beyond which the sample shrinks
NEAR_FAILURE = 0.25  # the least share of the sample that lies in the last tenth of failed lives
# Histories that are cut or damaged, for each whole one: how many are drawn, and how much they weigh.
DRAWN, WEIGHT = {"whole": 1.0, "cut": 0.15, "damaged": 0.5}, {"whole": 1.0, "cut": 0.03, "damaged": 0.1}


@dataclass(frozen=True)
class Sample:
    """Which readings are chosen depends on the lives alone, never on the network."""

    design: Design
    inputs: Inputs  # [readings, ...]
    summary: Summary
    fold: np.ndarray  # [readings]
    age: np.ndarray  # [readings] steps, as the history shows it
    outcomes: Outcomes

    @classmethod
    def draw(cls, task: Task, device: torch.device | str = "cpu", final: bool = False) -> Sample:
        """Of whole histories of held-out units; if `final`, of more, of all units, and of faulty histories too."""
        design, features, cap, every = task.design, task.design.features, task.design.cap, task.data.lives
        inputs, summaries, tables = [], [], []
        for shard, table in histories(task, final):
            series = shard.series(features, device)
            first, count = (
                torch.tensor(table[name].to_numpy(), device=device) for name in ("first", "count")
            )
            size = features.histories_in(VALUES_AT_ONCE, task.sensors)
            for part in zip(first.split(size), count.split(size)):
                runs = features.runs(series, *part)
                inputs.append([x.half() for x in features.inputs(runs)])
                groups = {*EVERYTHING, *[CONTEXT] * bool(features.context)} if final else set()
                summaries.append(summarise(features, runs, groups))
            tables.append(table)
        facts, every = pd.concat(tables), every[every.fold != NEVER]
        outcomes = Outcomes(
            FollowUp.of(every.span.to_numpy() / cap, every.failed.to_numpy()),
            1 / cap,
            pd.factorize(facts.unit)[0],
            *(facts[name].to_numpy() / cap for name in ("logged_age", "remaining")),
            *(facts[name].to_numpy() for name in ("failed", "weight", "whole")),
        )
        together = Inputs(*map(torch.cat, zip(*inputs)))
        return cls(design, together, joined(summaries), facts.fold.to_numpy(), facts.age.to_numpy(), outcomes)

    @property
    def held_out(self) -> np.ndarray:
        return _is_held_out(self.fold)

    @torch.inference_mode()
    def curve(self, network: Network) -> Curve:
        """At the held-out readings, each from the members that never saw its unit."""
        rows = np.flatnonzero(self.held_out)
        if together := (self.fold == VALIDATION).any():
            own = [rows]
        else:
            own = [np.flatnonzero(self.fold == member) for member in range(network.members)]
        index = torch.from_numpy(np.stack([np.resize(part, max(map(len, own))) for part in own]))
        size = max(VALUES_AT_ONCE // (len(own) * self.inputs.history[0].numel()), 1)
        parts = index.to(self.inputs.history.device).split(size, 1)
        outputs = torch.cat([network.last(*(x[part].float() for x in self.inputs)) for part in parts], 1)
        if not together:
            outputs = torch.cat([outputs[member, : len(part)] for member, part in enumerate(own)])[None]
        return self.design.objective.curve(outputs[:, np.argsort(np.concatenate(own))])

    def rmse(self, network: Network) -> float:
        """As a share of the cap."""
        return self.outcomes[self.held_out].rmse(self.curve(network))


def _is_held_out(fold: np.ndarray) -> np.ndarray:
    return (fold >= 0) | (fold == VALIDATION)


def histories(task: Task, final: bool) -> Iterator[tuple[Shard, pd.DataFrame]]:
    """A row for each history drawn from a shard."""

    def wanted(lives: pd.DataFrame) -> np.ndarray:
        fold = np.where(lives.pace == 1, lives.fold, NEVER)  # parts at another pace are judged by themselves
        return fold != NEVER if final else _is_held_out(fold)

    # One shard must hold a failure. The rest are taken blindly, or failures would seem commoner than they are.
    shards = [lives for lives in task.data.shards if wanted(lives).any()]
    random = np.random.default_rng(0)
    shards = [shards[index] for index in random.permutation(len(shards))]
    shards.insert(0, shards.pop(int(np.argmax([(s.failed & _is_held_out(s.fold)).any() for s in shards]))))
    shards = shards[:MOST_SHARDS]
    readings = [lives.readings[wanted(lives)].sum() for lives in shards]
    size = (FINAL_READINGS if final else ROUND_READINGS) * np.clip(MANY_SENSORS / task.sensors, 0.25, 1)
    faulty = final and task.config["damage"] > 0
    for lives, held in zip(shards, readings):
        logged = Shard.read(lives)
        for kind in [
            "whole",
            *["cut"] * (final and task.design.features.reads_start),
            *["damaged"] * 4 * faulty,
        ]:
            copies, shard = 4 if kind == "damaged" else 1, logged
            if kind == "damaged":
                shard = damaged(logged, task.design.features, task.data.clock.idle_after, random)
            table = _drawn(
                shard, lives, wanted(lives), size * DRAWN[kind] / copies * held / sum(readings), random
            )
            if kind == "cut":
                latest = np.minimum(LATEST_RESTART * shard.lengths[table.life], table["count"] - 1)
                skipped = (random.uniform(0.2, 1, len(table)) * latest).astype(int)
                table = table.assign(first=table["first"] + skipped, count=table["count"] - skipped)
            start, entry = shard.age[table["first"]], shard.entry[table.life]
            age = shard.age[table["first"] + table["count"] - 1] + np.where(np.isnan(entry), -start, entry)
            table = table.assign(age=age, weight=table.weight * WEIGHT[kind] / copies, whole=kind == "whole")
            yield _only_drawn(shard, table)


def _only_drawn(shard: Shard, table: pd.DataFrame) -> tuple[Shard, pd.DataFrame]:
    """Of a large fleet's lives few are drawn, and the others need not be made ready."""
    lives, life = np.unique(table.life, return_inverse=True)
    if not 0 < len(lives) < len(shard.failed) / 2:
        return shard, table
    fewer = shard.select(lives)
    first = table["first"] - shard.offsets[table.life] + fewer.offsets[life]
    return fewer, table.assign(life=life, first=first)


def _drawn(
    shard: Shard, lives: pd.DataFrame, wanted: np.ndarray, size: float, random: np.random.Generator
) -> pd.DataFrame:
    """Evenly spaced, but closer near failure, which matters most and may be rare. The weights undo that."""
    life = np.repeat(np.flatnonzero(wanted), shard.lengths[wanted])
    reading = ranges(shard.offsets[:-1][wanted], shard.lengths[wanted])
    real = shard.remaining[reading] != UNKNOWN
    life, reading = life[real], reading[real]
    remaining, span = shard.remaining[reading], lives.span.to_numpy()[life]
    near = shard.failed[life] & (remaining <= span / 10)
    chance = np.where(near, max(NEAR_FAILURE / (1 - NEAR_FAILURE) * (~near).sum() / max(near.sum(), 1), 1), 1)
    chance = np.minimum(chance * max(size, 2) / chance.sum(), 1)
    taken = np.diff(np.floor(np.cumsum(chance) + random.random()), prepend=0) > 0
    life, first = life[taken], shard.offsets[life[taken]]
    facts = {"life": life, "first": first, "count": reading[taken] - first + 1, "weight": 1 / chance[taken]}
    facts |= {"remaining": remaining[taken], "logged_age": (span - remaining)[taken]}
    return pd.DataFrame(facts | {name: lives[name].to_numpy()[life] for name in ("unit", "fold", "failed")})
