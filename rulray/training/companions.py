"""Fitting the trees and the nearest neighbours that accompany the network."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from rulray.features.inputs import CONTEXT, GROUPS
from rulray.models.companions import (
    EVERYTHING,
    TRENDS,
    Companions,
    LifeTrees,
    Likeness,
    Neighbours,
    Summary,
    Trees,
    bounded,
    columns,
    divisor,
)  # fmt: skip
from rulray.training.optimizer import AdamW
from rulray.training.outcomes import Outcomes

SOON, NEAR = 0.07, 0.1  # of the median life: how far ahead the risk trees look, and the neighbours' floor
TREES = {"num_leaves": 15, "learning_rate": 0.1, "num_threads": 1, "force_col_wise": True, "verbose": -1}
LIFE_TREES = {"max_bin": 63, "feature_fraction": 0.5, "learning_rate": 0.07, "num_iterations": 120}
BY_AGE_TREES = LIFE_TREES | {"extra_trees": True, "learning_rate": 0.09, "num_iterations": 160}
RISK_TREES = {"max_bin": 127, "feature_fraction": 0.3, "num_iterations": 100, "min_data_in_leaf": 50}
RISK_TREES |= {"lambda_l2": 8, "poisson_max_delta_step": 0.3}
# Of each input's spread. It keeps life trees from telling the training units apart by the exact values they read.
JITTER = 0.15
EXAMPLES, NEIGHBOUR_INPUTS, NEIGHBOUR_STEPS = 1500, 32, 150
MOST_INPUTS = 256  # of a fleet with very many sensors, only those that go most with the life left


def fit_companions(summary: Summary, outcomes: Outcomes, life: float, seed: int) -> Companions:
    """`life` is the median life as a share of the cap."""
    risk = _risk_trees(summary, outcomes, min(SOON * life, 1), seed)
    if not outcomes.follow_up.sees_ends:  # the lives that are known would be the short ones
        return Companions(risk)
    known = outcomes.settled > 0
    summary, outcomes = {name: values[known] for name, values in summary.items()}, outcomes[known]
    trees = (_life_trees(summary, outcomes, by_age, seed) for by_age in (False, True))
    return Companions(risk, (*trees, _neighbours(summary, outcomes, NEAR * life, seed)))


def _with_context(groups: tuple[str, ...], summary: Summary) -> tuple[str, ...]:
    return (*groups, CONTEXT) if CONTEXT in summary else groups


def _telling(
    summary: Summary, groups: tuple[str, ...], y: np.ndarray, weight: np.ndarray
) -> np.ndarray | None:
    """The indices of MOST_INPUTS columns, or None if there are no more. Those of no sensor all stay."""
    if sum(summary[name].shape[1] for name in groups) <= MOST_INPUTS:
        return None
    weight = (weight / weight.sum()).astype(np.float32)
    y, merits = (y - weight @ y).astype(np.float32), []
    for name in groups:
        x = summary[name] - weight @ summary[name]
        x = np.clip(x / (weight @ np.abs(x) + 1e-9), -3, 3)
        # A sensor can warn by straying to either side.
        both = [of - weight @ of for of in (x, np.abs(x))]
        merit = np.max([np.abs((weight * y) @ of) / np.sqrt(weight @ of**2 + 1e-9) for of in both], 0)
        merits.append(merit if name != CONTEXT and GROUPS[name].per_sensor else np.full(len(merit), np.inf))
    return np.sort(np.argsort(-np.concatenate(merits), kind="stable")[:MOST_INPUTS]).astype(float)


def _boost(x: np.ndarray, y: np.ndarray, weight: np.ndarray, settings: dict[str, Any]) -> str:
    import lightgbm

    data = lightgbm.Dataset(x, y, weight=weight, params={"feature_pre_filter": False})
    return lightgbm.train(TREES | settings, data).model_to_string()


def _risk_trees(summary: Summary, outcomes: Outcomes, soon: float, seed: int) -> Trees:
    """Poisson regression of failures on running time, both discounted, so a survivor counts while it was seen."""
    left = np.exp(-(outcomes.remaining + outcomes.step / 2) / soon)
    weight = (1 - left) * outcomes.weight / outcomes.weight.mean()
    rate = outcomes.failed * left / (1 - left) + 1e-6
    settings = RISK_TREES | {"objective": "poisson", "seed": seed}
    groups = _with_context(EVERYTHING, summary)
    chosen = _telling(summary, groups, outcomes.failed * left, outcomes.weight)
    return Trees(groups, _boost(columns(summary, groups, chosen), rate, weight, settings), inputs=chosen)


def _life_trees(summary: Summary, outcomes: Outcomes, by_age: bool, seed: int) -> LifeTrees:
    groups = _with_context(TRENDS if by_age else (*TRENDS, "now"), summary)
    settings = BY_AGE_TREES if by_age else LIFE_TREES
    y, weight = np.sqrt(outcomes.truth / divisor(summary, by_age)), outcomes.settled
    x = columns(summary, groups, chosen := _telling(summary, groups, np.sqrt(outcomes.truth), weight))
    jitter = JITTER * np.subtract(*np.quantile(x, [0.75, 0.25], axis=0))
    jitter[0] = 0  # age is exact
    x = x + jitter * np.random.default_rng(seed).standard_normal(x.shape)
    return LifeTrees(
        groups, _boost(x, y, weight / weight.mean(), settings | {"seed": seed}), by_age, inputs=chosen
    )


@torch.enable_grad()
def _neighbours(summary: Summary, outcomes: Outcomes, floor: float, seed: int) -> Neighbours:
    """What makes two readings alike is learnt by predicting each unit from the others, never from itself."""
    groups = _with_context((*TRENDS, "start"), summary)
    random, weight = np.random.default_rng(seed), outcomes.settled
    drawn = random.choice(len(weight), 4 * EXAMPLES, p=weight / weight.sum())
    telling = _telling(summary, groups, np.sqrt(outcomes.truth), weight)
    raw = columns(summary, groups, telling)[drawn]
    centre = np.median(raw, 0)
    spread = np.abs(raw - centre).mean(0) + 1e-6
    x, unit = torch.from_numpy(bounded(raw, centre, spread)).float(), torch.from_numpy(outcomes.unit[drawn])
    life = torch.from_numpy(outcomes.truth[drawn] + floor).float()
    relevance, slope = torch.full((x.shape[1],), 2 / x.shape[1] ** 0.5), torch.zeros(x.shape[1])
    relevance[0] = 1  # of age
    optimizers = [AdamW([each.requires_grad_()], (0.9, 0.999)) for each in (relevance, slope)]
    chosen = torch.arange(x.shape[1])
    for step in range(NEIGHBOUR_STEPS):
        if step == NEIGHBOUR_STEPS // 2:
            chosen = (relevance.abs() + 5 * slope.abs()).argsort(descending=True)[:NEIGHBOUR_INPUTS]
            x = x[:, chosen]
        asked, shown = (torch.from_numpy(random.integers(0, len(x), count)) for count in (192, 600))
        barred = unit[asked, None] == unit[shown]
        likeness = Likeness(x[shown], life[shown], relevance[chosen], slope[chosen])
        error = likeness.life(x[asked], barred) - life[asked]
        loss = (error.square().mean() + 1e-12).log() + 0.01 * relevance.abs().sum() + 0.1 * slope.abs().sum()
        for optimizer, rate, gradient in zip(
            optimizers, (0.05, 0.005), torch.autograd.grad(loss, (relevance, slope))
        ):
            optimizer.rate.fill_(rate * min(1, 2 * (1 - step / NEIGHBOUR_STEPS)))
            optimizer.step([gradient])
    index = chosen.numpy()
    fitted = (
        index if telling is None else telling[index],
        centre[index],
        spread[index],
        relevance[chosen].detach(),
        slope[chosen].detach(),
    )
    kept = (x[:EXAMPLES].double().round(decimals=3), outcomes.truth[drawn[:EXAMPLES]])
    return Neighbours(groups, floor, *(np.array(part.tolist(), float) for part in (*fitted, *kept)))
