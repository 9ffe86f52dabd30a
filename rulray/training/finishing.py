"""From trained weights to a calibrated model, with its record of training."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rulray.models.age import AgeCurve, wears_out
from rulray.models.basis import AGE, FACTS, RATE, SENSORS
from rulray.models.calibration import FEWEST_UNITS, Calibration
from rulray.models.curve import EDGES, Curve, curve_of
from rulray.models.ensemble import Ensemble, Estimator, NetworkEstimator
from rulray.models.judge import LEAST_GAIN, Outcomes, are_rare, horizons_up_to, usual_horizon_of
from rulray.models.pretrained.references import PretrainedEstimator
from rulray.models.pretrained.weights import shipped_network
from rulray.models.trees import RiskTrees
from rulray.training import verdicts
from rulray.training.calibrating import calibrate
from rulray.training.checkpoints import Checkpoint
from rulray.training.examples import LOGGED, NEAR, STRETCHED, Examples
from rulray.training.few_failures import expected_weight, references
from rulray.training.fingerprints import packed
from rulray.training.task import Task
from rulray.training.trees import fit_modes, fit_risk_trees

JUDGED, JUDGED_A_FAILURE = 12_000, 30  # examples, of which the calibration gets those of held-out units
AGE_WEIGHT, MOST_TREES = 0.1, 0.6  # before the held-out units are heard
SHOWN = 1000  # held-out answers, for the report


def finish(
    task: Task, checkpoint: Checkpoint | None, trees: list[RiskTrees] | None = None
) -> tuple[Ensemble, dict[str, Any]]:
    """The calibrated ensemble, with its record of training. There is no `checkpoint` unless the task has a network."""
    lives, sampled = task.lives, pd.concat(shard.lives for shard in task.shards)
    age_curve, scale = AgeCurve.of_lives(lives), task.tracker.clock.units_per_step
    record = task.notes | {
        "units": lives.unit.nunique(),
        "failures": task.failures,
        "censored": len(lives) - task.failures,
        "validation_rmse": None,
        "log_loss": None,
        "verdict": verdicts.unchecked(task.failures),
        "fingerprints": packed(sampled.fingerprint.to_numpy()),
        "lifetimes": age_curve.record(scale),
        "history": checkpoint.history if checkpoint else [],
        "held_out": {name: [] for name in ("truth", "rul", "low", "high")},
    }
    ensemble = task.bare()
    if task.failures and ensemble.scaler.columns.no_sensors:
        ensemble = _by_age(task, ensemble)
        assert ensemble.age_curve
        verdict = verdicts.without_sensors(
            [fact.name for fact in task.by_facts.facts] if task.by_facts else []
        )
        return ensemble, record | {"verdict": verdict, "lifetimes": ensemble.age_curve.record(scale)}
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
    ensemble = replace(ensemble, calibration=Calibration({"pretrained": (1.0, 1.0)}))
    if (lives.fold >= 0).any():
        ensemble, figures = _judged(task, ensemble, HeldOut.answered(task, ensemble, trees))
        record |= figures
    assert ensemble.calibration and ensemble.age_curve
    weights, record["lifetimes"] = ensemble.calibration.weights, ensemble.age_curve.record(scale)
    if "trees" not in weights:
        ensemble = replace(ensemble, trees=None)
    if "pretrained" not in weights:
        ensemble = replace(ensemble, references=None, pretrained=None)
    return replace(ensemble, sway=sway_of(ensemble, task)), record


def _by_age(task: Task, ensemble: Ensemble) -> Ensemble:
    """The ensemble for a fleet whose sensors get no say. A few failures that do not speak of wear give only a rate."""
    lives, at_random = task.lives, task.failures < FEWEST_UNITS and not wears_out(task.lives)
    return replace(
        ensemble,
        calibration=Calibration({"age": (1.0, 1.0)}, units=task.failures),
        age_curve=AgeCurve.at_random(lives) if at_random else AgeCurve.of_lives(lives),
        fallback=FACTS if task.by_facts else RATE if at_random else AGE,
        sway=np.zeros(1),
    )


def trees_for(task: Task) -> list[RiskTrees] | None:
    """The trees that leave out the even folds, the odd folds and none. They need nothing of the network."""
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
        some = task.about(JUDGED + JUDGED_A_FAILURE * task.judged_failures, skipping=STRETCHED)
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


def _calibration(task: Task, held_out: HeldOut, units: int) -> Calibration:
    design, examples, curves = task.design, held_out.examples, held_out.curves
    if "network" not in curves:
        return Calibration({"pretrained": (1.0, 1.0)}, units=units)
    share = expected_weight(task) if "pretrained" in curves else 0
    # Trees see only the near future, which is the more of the answer the rarer failures are.
    trees = MOST_TREES * (1 - task.failures / len(task.lives)) ** 2 if "trees" in curves else 0
    own = {"network": 1 - AGE_WEIGHT - trees, "trees": trees, "age": AGE_WEIGHT}
    expected = {name: (1 - share) * weight for name, weight in own.items()} | {"pretrained": share}
    on_curve = replace(examples.outcomes(), to_end=(examples.to_end + design.whole_steps / 2) / design.cap)
    return calibrate(curves, on_curve, {name: expected[name] for name in curves}, units)


def _judged(task: Task, ensemble: Ensemble, held_out: HeldOut) -> tuple[Ensemble, dict[str, Any]]:
    """The ensemble, calibrated, and what the held-out units say of it.

    The sensors get no say unless they have earned it. Their rival is the better of the age curve and a constant rate
    of failure.
    """
    design, lives, logged = task.design, task.lives, held_out.examples.kind == LOGGED
    units, examples = lives.unit[lives.failed & (lives.fold >= 0)].nunique(), held_out.examples[logged]
    calibration, alone = _calibration(task, held_out, units), Calibration({"age": (1.0, 1.0)}, units=units)
    outcomes, horizons = examples.outcomes(), horizons_up_to(design.cap - design.whole_steps)
    curves, at_random = (
        {name: own[logged] for name, own in held_out.curves.items()},
        AgeCurve.at_random(lives),
    )
    belows = {
        SENSORS: calibration.below(curves),
        AGE: alone.below(curves),
        RATE: alone.below({"age": at_random.below(examples.inputs, EDGES[1:] * design.cap)}),
    }
    answers = {name: curve_of(below, EDGES, design.step) for name, below in belows.items()}
    few = units < FEWEST_UNITS
    # Few lives say little of the distant future, and it is the near one on which work is ordered.
    judged = horizons[: 1 + np.searchsorted(horizons, NEAR * design.life)] if few else horizons
    risks = {
        name: np.stack([curve.chance_before(horizon / design.cap + design.step) for horizon in horizons], 1)
        for name, curve in answers.items()
    }
    losses = {name: outcomes.log_loss(own, horizons) for name, own in risks.items()}
    rival = RATE if few else min(AGE, RATE, key=losses.__getitem__)
    gain = outcomes.gain(risks[SENSORS][:, : len(judged)], risks[rival][:, : len(judged)], judged)
    # A few lives cannot refute the pretrained network where they end by wear, which is what it has learnt.
    chosen = SENSORS if gain.share > LEAST_GAIN or (few and wears_out(lives)) else rival
    if chosen == SENSORS:
        ensemble = replace(ensemble, calibration=calibration)
    else:
        curve = at_random if chosen == RATE else ensemble.age_curve
        ensemble = replace(ensemble, calibration=alone, age_curve=curve, fallback=chosen)
    if not task.holds_out:
        return ensemble, {} if chosen == SENSORS else {"verdict": verdicts.fallen_back(chosen)}

    scale, unit = task.tracker.clock.units_per_step, task.tracker.clock.unit_name
    error, by_age = (scale * _rmse(outcomes, answers[name], design.cap) for name in (chosen, AGE))
    figures = verdicts.HeldOutFigures(error, by_age, unit)
    if are_rare(task.failures, len(lives)):
        horizon = usual_horizon_of(scale * design.life, scale, task.cap)
        risk = answers[chosen].chance_before(horizon / task.cap + design.step)
        top = outcomes.caught_by_top(risk, horizon / scale, lives.unit.nunique())
        figures = figures._replace(horizon=horizon, top=top)
    if chosen != SENSORS:
        verdict = verdicts.fallen_back(chosen, figures, gain)
    else:
        verdict = verdicts.rough(figures) if few else verdicts.checked(gain, figures)
    return ensemble, {
        "validation_rmse": error,
        "log_loss": losses[chosen] / max(losses[AGE], 1e-12),
        "verdict": verdict,
        "held_out": _shown(outcomes, answers[chosen], task, ensemble.basis.gives_interval),
    }


def _rmse(outcomes: Outcomes, curve: Curve, cap: float) -> float:
    """The error of the mean life left, in steps, as far ahead as units stayed in view."""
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


TRIED = 100  # examples before a failure


def sway_of(ensemble: Ensemble, task: Task) -> np.ndarray:
    """[sensors] the share by which the life left before a failure changes when the sensor reads as in another unit."""
    sway, layout = np.zeros(len(ensemble.scaler.columns.sensors)), task.design.layout
    if ensemble.fallback:
        return sway
    some, random = task.about(40 * TRIED), np.random.default_rng(0)
    near = some.failed & (some.to_end <= max(NEAR * task.design.life, some.to_end[some.failed].min()))
    ours = some.inputs[random.choice(np.flatnonzero(near), TRIED)]
    others = some.inputs[random.choice(len(some), TRIED, p=some.weight / some.weight.sum(dtype=float))]
    swapped = np.repeat(ours[None], len(layout.indices) + 1, 0)
    for column, inputs in enumerate(swapped[1:]):
        layout.by_sensor(inputs)[..., column] = layout.by_sensor(others)[..., column]
    left = np.log(ensemble.curve(np.concatenate(swapped)).point * task.design.cap + 1).reshape(-1, TRIED)
    sway[list(layout.indices)] = np.sqrt(np.square(left[1:] - left[0]).mean(1))
    return sway
