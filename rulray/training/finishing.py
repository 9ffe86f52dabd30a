"""From trained weights to a calibrated model, with its record of training."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rulray.models.age import AgeCurve
from rulray.models.calibration import FEWEST_UNITS, Calibration
from rulray.models.curve import EDGES, Curve, curve_of
from rulray.models.ensemble import Ensemble, Estimator, NetworkEstimator
from rulray.models.judge import LEAST_GAIN, Outcomes, horizons_up_to
from rulray.models.pretrained.references import PretrainedEstimator
from rulray.models.pretrained.weights import shipped_network
from rulray.models.trees import RiskTrees
from rulray.training import verdicts
from rulray.training.calibrating import calibrate
from rulray.training.checkpoints import Checkpoint
from rulray.training.examples import LOGGED, STRETCHED, Examples
from rulray.training.few_failures import expected_weight, references
from rulray.training.fingerprints import packed
from rulray.training.task import Task
from rulray.training.trees import fit_modes, fit_risk_trees

LEAST_WEAR = 2.0  # z-scores; in a fleet that is all sound, the most worn unit is not called half worn
JUDGED, JUDGED_A_FAILURE = 12_000, 30  # examples, of which the calibration gets those of held-out units
AGE_WEIGHT, MOST_TREES = 0.1, 0.6  # before the held-out units are heard
SHOWN = 1000  # held-out answers, for the report


def finish(
    task: Task, checkpoint: Checkpoint | None, trees: list[RiskTrees] | None = None
) -> tuple[Ensemble, dict[str, Any]]:
    """With its record of training. There is no `checkpoint` unless the task has a network."""
    lives, sampled = task.lives, pd.concat(shard.lives for shard in task.shards)
    age_curve = AgeCurve.of_lives(lives)
    record = task.notes | {
        "units": lives.unit.nunique(),
        "failures": task.failures,
        "censored": len(lives) - task.failures,
        "validation_rmse": None,
        "log_loss": None,
        "verdict": verdicts.unchecked(task.failures),
        "wear_at_failure": _wear_at_failure(sampled),
        "fingerprints": packed(sampled.fingerprint.to_numpy()),
        "lifetimes": age_curve.record(task.tracker.clock.units_per_step),
        "history": checkpoint.history if checkpoint else [],
        "held_out": {name: [] for name in ("truth", "rul", "low", "high")},
    }
    ensemble = Ensemble(task.design, task.tracker)
    if not task.failures or not (checkpoint or task.uses_pretrained):
        return ensemble, record
    ensemble = replace(
        ensemble, age_curve=age_curve, modes=fit_modes(task), trees=trees[-1] if trees else None
    )
    if checkpoint:
        ensemble = replace(ensemble, network=task.design.network().eval())
        ensemble.network.load_state_dict(checkpoint.network)
    if task.uses_pretrained:
        ensemble = replace(ensemble, references=references(task), pretrained=shipped_network())
    calibration = Calibration({"pretrained": (1.0, 1.0)})
    if task.holds_out:
        calibration, figures = _calibrated(task, HeldOut.answered(task, ensemble, trees))
        record |= figures
    if "trees" not in calibration.weights:
        ensemble = replace(ensemble, trees=None)
    if "pretrained" not in calibration.weights:
        ensemble = replace(ensemble, references=None, pretrained=None)
    return replace(ensemble, calibration=calibration), record


def trees_for(task: Task) -> list[RiskTrees] | None:
    """Those that leave out the even folds, the odd folds and none. They need nothing of the network."""
    if not task.uses_trees:
        return None
    folds = list(range(task.design.shape.members))
    return fit_risk_trees(task, [folds[::2], folds[1::2], []])


@dataclass(frozen=True)
class HeldOut:
    """Examples of held-out units, and each estimator's curves from what it learnt without that unit's fold."""

    examples: Examples
    curves: dict[str, np.ndarray]

    @classmethod
    def answered(cls, task: Task, ensemble: Ensemble, trees: list[RiskTrees] | None) -> HeldOut:
        some = task.about(JUDGED + JUDGED_A_FAILURE * task.failures, skipping=STRETCHED)
        some, times = some[some.fold >= 0], EDGES[1:] * task.design.cap
        curves: dict[str, np.ndarray] = {}
        for fold in np.unique(some.fold).tolist():
            estimators: dict[str, Estimator] = {"age": AgeCurve.of_lives(task.lives[task.lives.fold != fold])}
            if ensemble.network:
                estimators["network"] = NetworkEstimator(ensemble.network, fold)
            if trees:
                estimators["trees"] = trees[fold % 2]
            if ensemble.references:
                shown, lags = references(task, fold), task.tracker.filters.lags
                estimators["pretrained"] = PretrainedEstimator(
                    shown, ensemble.pretrained, task.design.layout, lags
                )
            rows = some.fold == fold
            for name, estimator in estimators.items():
                own = curves.setdefault(name, np.empty((len(some), len(times)), np.float32))
                own[rows] = estimator.below(some.inputs[rows], times)
        return cls(some, curves)


def _calibrated(task: Task, held_out: HeldOut) -> tuple[Calibration, dict[str, Any]]:
    """The calibration, and what the held-out units say of it. If the sensors add nothing, age answers alone."""
    design, examples, curves = task.design, held_out.examples, held_out.curves
    units = task.lives.unit[task.lives.failed & (task.lives.fold >= 0)].nunique()
    calibration = Calibration({"pretrained": (1.0, 1.0)}, units=units)
    alone = Calibration({"age": (1.0, 1.0)}, units=units)
    if "network" in curves:
        share = expected_weight(task) if "pretrained" in curves else 0
        # Trees see only the near future, which is the more of the answer the rarer failures are.
        trees = MOST_TREES * (1 - task.failures / len(task.lives)) ** 2 if "trees" in curves else 0
        own = {"network": 1 - AGE_WEIGHT - trees, "trees": trees, "age": AGE_WEIGHT}
        expected = {name: (1 - share) * weight for name, weight in own.items()} | {"pretrained": share}
        on_curve = replace(
            examples.outcomes(), to_end=(examples.to_end + design.whole_steps / 2) / design.cap
        )
        calibration = calibrate(curves, on_curve, {name: expected[name] for name in curves}, units)

    logged = examples.kind == LOGGED
    outcomes, curves = examples[logged].outcomes(), {name: curve[logged] for name, curve in curves.items()}
    ours, by_age = (curve_of(each.below(curves), EDGES, design.step) for each in (calibration, alone))
    horizons = horizons_up_to(design.cap - design.whole_steps)
    risks, age_risks = (
        np.stack([curve.chance_before(horizon / design.cap + design.step) for horizon in horizons], 1)
        for curve in (ours, by_age)
    )
    gain = outcomes.gain(risks, age_risks, horizons)
    # With very few failures nothing can be shown either way, and the interval already says so.
    if units >= FEWEST_UNITS and gain.share <= LEAST_GAIN:
        calibration, ours, risks = alone, by_age, age_risks
    scale, unit = task.tracker.clock.units_per_step, task.tracker.clock.unit_name
    error, age_error = (scale * _rmse(outcomes, curve, design.cap) for curve in (ours, by_age))
    verdict = (
        verdicts.checked(gain, error, age_error, unit)
        if units >= FEWEST_UNITS
        else verdicts.rough(error, age_error, unit)
    )
    return calibration, {
        "validation_rmse": error,
        "log_loss": outcomes.log_loss(risks, horizons) / max(outcomes.log_loss(age_risks, horizons), 1e-12),
        "verdict": verdict,
        "held_out": _shown(
            outcomes, ours, task, calibration.is_informed or "pretrained" in calibration.weights
        ),
    }


def _rmse(outcomes: Outcomes, curve: Curve, cap: float) -> float:
    """In steps, as far ahead as units stayed in view."""
    reach = outcomes.reach(cap)
    beyond = (1 - (curve.below[:, 1:] + curve.below[:, :-1]) / 2) @ np.diff(
        np.maximum(curve.edges, reach / cap)
    )
    return outcomes.rmse(cap * np.maximum(curve.point - beyond, 0), reach)


def _shown(outcomes: Outcomes, curve: Curve, task: Task, has_interval: bool) -> dict[str, list[float]]:
    """A fair sample of the answers whose truth is known."""
    weight, design = outcomes.known_weights(task.design.cap * (1 - 1e-6)), task.design
    shown = np.argsort(np.random.default_rng(0).exponential(size=len(weight)) / (weight + 1e-30))
    shown = shown[: min(SHOWN, np.count_nonzero(weight))]
    low, high = curve[shown].interval(design.step) if has_interval else (0 * shown, 1 + 0 * shown)
    answers = {
        "truth": np.minimum(outcomes.to_end[shown] / design.cap, 1),
        "rul": curve.point[shown],
        "low": low,
        "high": high,
    }
    return {name: np.round(values * task.cap, 3).tolist() for name, values in answers.items()}


def _wear_at_failure(lives: pd.DataFrame) -> float:
    """The median distance of failed lives' sensors from their baselines; with no failure, that of the most worn."""
    if not lives.failed.any():
        return max(float(lives.wear.quantile(0.9)), LEAST_WEAR)
    return float(lives.wear[lives.wear > 0].median()) if (lives.wear > 0).any() else 1.0
