"""Fitting the boosted trees: for the risk of failing soon, and for the failure mode."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rulray.fleet.rows import stable_hash
from rulray.models.trees import Modes, RiskTrees, Trees
from rulray.training.examples import Examples
from rulray.training.task import Task

SHARED = {"num_threads": 1, "force_col_wise": True, "verbose": -1, "feature_pre_filter": False}
HORIZONS = (0.025, 0.15)  # of the median life
RISK_EXAMPLES = 120  # for each failure; with few failures, the network needs more than trees do
MOST_EXAMPLES = 1_000_000  # which bounds their memory, beside that of the network's training
RISK = {"objective": "poisson", "poisson_max_delta_step": 0.01, "max_delta_step": 1.0, "max_bin": 127}
RISK |= {"learning_rate": 0.08, "feature_fraction": 0.4, "lambda_l2": 3, "min_sum_hessian_in_leaf": 0.1}
RISK |= {"min_data_per_group": 20, "num_iterations": 100}

MOST_MODES, OTHER = 12, "other"  # rarer ones go together under that name
MODE_EXAMPLES, MODE_FOLDS = 50, 3  # of each failure
FEWEST_UNITS = 6  # with fewer, the answer is just the commonest mode
SHARPNESS = np.linspace(0, 1.5, 16)
MODE = {
    "objective": "multiclass",
    "num_leaves": 6,
    "learning_rate": 0.15,
    "num_iterations": 50,
    "max_bin": 63,
}
MODE |= {"extra_trees": True, "lambda_l2": 5}


def _dataset(task: Task, inputs: np.ndarray, settings: dict[str, Any], **columns: Any) -> Any:
    import lightgbm

    categories = list(task.design.layout.categories)
    return lightgbm.Dataset(
        inputs, categorical_feature=categories, params=SHARED | settings, **columns
    ).construct()


def _boost(task: Task, data: Any, settings: dict[str, Any]) -> Trees:
    import lightgbm

    return Trees(lightgbm.train(SHARED | settings | {"seed": task.config.seed}, data).model_to_string())


def fit_risk_trees(task: Task, left_out: list[list[int]]) -> list[RiskTrees]:
    """One estimator for each list of folds that it must not see.

    They are Poisson regressions of failures on running time, both discounted by how far ahead they lie. A survivor
    so counts for as long as it was seen. Each failed life weighs one failure, however many examples it gave.
    """
    examples, design = task.about(min(RISK_EXAMPLES * task.failures, MOST_EXAMPLES)), task.design
    data = _dataset(task, examples.inputs, RISK, label=examples.to_end)
    horizons = tuple(max(share * design.life, 1 + index) for index, share in enumerate(HORIZONS))
    leaves = int(np.clip(0.6 * task.failures**0.5, 4, 127))
    estimators = []
    for folds in left_out:
        rows, sets = np.flatnonzero(~np.isin(examples.fold, folds)), []
        own = data.subset(rows).construct()
        for horizon in horizons:
            fading = np.exp(-(examples.to_end.astype(float) + design.whole_steps / 2) / horizon)
            failures, exposure = examples.failed * fading, 1.001 - fading
            own.set_label((failures / exposure)[rows] + 1e-9)
            own.set_weight(
                (examples.weight * exposure)[rows] * task.failures / max(examples.weight @ failures, 1e-9)
            )
            sets.append(_boost(task, own, RISK | {"num_leaves": leaves}))
        estimators.append(RiskTrees(horizons, tuple(sets)))
    return estimators


def fit_modes(task: Task) -> Modes | None:
    """The estimator of failure modes. How far to believe the trees is chosen on lives that they were fitted without."""
    lives = pd.concat(shard.lives for shard in task.shards)
    logged = lives["mode"][lives.failed & (lives["mode"] != "")]
    if logged.empty:
        return None
    named = logged.where(logged.isin(logged.value_counts().index[:MOST_MODES]), OTHER)
    shares = named.value_counts(normalize=True).sort_index()
    modes = Modes(tuple(shares.index), shares.to_numpy())
    if len(shares) < 2 or min(len(logged), task.failed_units) < FEWEST_UNITS:
        return modes
    examples: Examples = task.examples()
    examples = examples[examples.failed & (examples.mode != 0)]
    examples = examples[:: len(examples) // (MODE_EXAMPLES * len(logged)) + 1]
    labels = {stable_hash(mode): shares.index.get_loc(name) for mode, name in set(zip(logged, named))}
    label, weight = pd.Series(examples.mode).map(labels).to_numpy(), examples.weight / examples.weight.mean()
    settings, start = MODE | {"num_class": len(shares)}, np.tile(np.log(modes.shares), (len(label), 1))

    def fit(rows: np.ndarray) -> Trees:
        columns = {"label": label[rows], "weight": weight[rows], "init_score": start[rows]}
        return _boost(task, _dataset(task, examples.inputs[rows], settings, **columns), settings)

    scores, fold = np.empty(start.shape), np.unique(examples.life, return_inverse=True)[1] % MODE_FOLDS
    for inside in (fold == index for index in range(MODE_FOLDS)):
        scores[inside] = fit(~inside).scores(examples.inputs[inside])
    chances = (
        replace(modes, sharpness=factor).tempered(scores)[np.arange(len(label)), label]
        for factor in SHARPNESS
    )
    sharpness = float(SHARPNESS[np.argmax([np.log(chance + 1e-6) @ weight for chance in chances])])
    return replace(modes, trees=fit(np.ones(len(label), bool)), sharpness=sharpness) if sharpness else modes
