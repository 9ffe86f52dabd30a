"""Carrying a trained model over to another fleet: its scaling, its inputs and its weights."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np

from rulray.core.errors import RulrayError, some
from rulray.core.settings import TrainConfig
from rulray.features.scaling import Scaler
from rulray.fleet.lives import Lives
from rulray.models.design import with_defaults
from rulray.models.ensemble import Ensemble
from rulray.models.model import TrainedModel
from rulray.training.task import Task

STEPS, RATE_SHARE = 150, 0.4  # by default: a short run, at a share of the base's learning rate
SHAPE = ("model", "members", "sequence_length", "kernel_size", "channels", "smoothing")
HEAD = ("hidden", "head")
SAME_LIFE = 1.6  # times the base's median life, or that fraction of it
SAME_LEVEL = 2.0  # of the base's deviations


@dataclass(frozen=True)
class Adaptation:
    freeze: tuple[str, ...] = ()  # layers, by the start of their names; `body` is all but the head
    new_head: bool = False


def finetune_settings(base: TrainedModel, given: TrainConfig) -> TrainConfig:
    changes = given.given()
    shape, trained = networks_of(base)[""].design.shape, with_defaults(base.settings)
    trained = trained.changed(channels=shape.channels)
    if fixed := [name for name in SHAPE if name in changes and changes[name] != trained[name]]:
        raise RulrayError(f"{some(fixed)}: the base model's shape cannot change. Remove that setting.")
    start = base.settings.model_copy(update={"workers": None, "cap": None})
    return start.changed(steps=STEPS, learning_rate=RATE_SHARE * trained["learning_rate"]).changed(**changes)


def adapt_scaler(base: Scaler, new: Scaler, sample: Lives) -> Scaler:
    """The scaler for fine-tuning.

    `new` was fitted to the new fleet. Where the base knows a condition and a sensor's level in it, the base's scaling
    stays: it rests on more units, and it is what the network learnt.
    """
    shared = _shared(base, new)
    if not shared:
        raise RulrayError(
            f"The fleet has none of the base model's sensors ({some(base.columns.sensors)}). "
            "Give its columns the same names, or use `rulray train`."
        )
    settings = sample.values(base.columns.settings)
    known, unseen = base.conditions.assign(base.conditions.points(settings)), base.conditions.unseen(settings)
    condition = new.conditions.assign(new.conditions.points(sample.values(new.columns.settings)))
    mean, scale = new.mean.copy(), new.scale.copy()
    for index in np.unique(condition):
        inside = condition == index
        theirs = np.bincount(known[inside]).argmax()
        if (unseen[inside] | (known[inside] != theirs)).mean() > 0.1:
            continue
        for old, now in shared.items():
            level, spread = base.mean[old, theirs], base.scale[old, theirs]
            sloped = base.slope[old, :, theirs].any() or new.slope[now, :, index].any()
            if (
                not sloped
                and abs(mean[now, index] - level) < SAME_LEVEL * spread
                and scale[now, index] > 0.3 * spread
            ):
                mean[now, index], scale[now, index] = level, spread
    return replace(new, mean=mean, scale=scale)


def _shared(base: Scaler, new: Scaler) -> dict[int, int]:
    now = {name.casefold(): index for index, name in enumerate(new.columns.sensors)}
    return {
        old: now[name.casefold()] for old, name in enumerate(base.columns.sensors) if name.casefold() in now
    }


def networks_of(base: TrainedModel) -> dict[str, Ensemble]:
    """By part, those of its ensembles that have a network; under the name "", the one for any other part."""
    models = {"": base.leading_part} | base.parts
    if not isinstance(base.predictor, Ensemble):
        raise RulrayError(
            "The base model was saved by an earlier rulray, whose network this one cannot train. Run `rulray train` "
            "on the base's fleet again, or on the new fleet alone."
        )
    found = {name: own.predictor for name, own in models.items() if isinstance(own.predictor, Ensemble)}
    if not found[""].network:
        raise RulrayError(
            "The base model saw too few failures to have a network of its own. Use `rulray train`."
        )
    return {name: ensemble for name, ensemble in found.items() if ensemble.network}


def frozen_parameters(base: TrainedModel, layers: tuple[str, ...]) -> tuple[str, ...]:
    network = networks_of(base)[""].network
    names = {name: re.sub(r"^each\.\d+\.", "", name) for name, _ in network.named_parameters()}
    frozen: set[str] = set()
    for layer in set(layers) - {"none"}:
        found = [
            n
            for n, short in names.items()
            if f"{short}.".startswith(f"{layer}.") or (layer == "body" and not _is_head(n))
        ]
        if not found:
            known = dict.fromkeys(re.match(r"\w+(\.\d+)?", short)[0] for short in names.values())  # type: ignore[index]
            raise RulrayError(
                f"--freeze: there is no layer {layer}. Choose from none, body, {', '.join(known)}."
            )
        frozen.update(found)
    if frozen == names.keys():
        raise RulrayError("--freeze leaves nothing to train. Leave out a layer, such as head.")
    return tuple(sorted(frozen))


def _is_head(name: str) -> bool:
    return not set(name.split(".")).isdisjoint(HEAD)


def stretch_from(base: Ensemble, life: float) -> float:
    """How many times as long the new lives are as the base's.

    A few lives say little of their typical length, so the base's scales change only for a clear difference.
    """
    return life / base.life if abs(np.log(life / base.life)) > np.log(SAME_LIFE) else 1.0


def transferred(task: Task, base: TrainedModel, part: str, adaptation: Adaptation) -> Task:
    """`task` with the base's shape, scales of time and weights."""
    ensembles = networks_of(base)
    old, frozen = ensembles.get(part, ensembles[""]), frozen_parameters(base, adaptation.freeze)
    stretch, filters = stretch_from(old, task.design.life), old.tracker.filters
    filters = replace(filters, lags=filters.lags * stretch, early=filters.early * stretch)
    limits, shared = task.tracker.limits, _shared(old.scaler, task.tracker.scaler)
    compression = limits.compression.copy()
    compression[:, list(shared.values())] = old.tracker.limits.compression[:, list(shared)]
    afresh = tuple(
        name for name, _ in old.network.named_parameters() if adaptation.new_head and _is_head(name)
    )
    if set(afresh) & set(frozen):
        raise RulrayError("A new head cannot be frozen. Take it out of --freeze.")
    shape = replace(old.design.shape, dropout=task.config["dropout"])
    return replace(
        task,
        design=replace(task.design, shape=shape, life=old.life * stretch),
        tracker=replace(task.tracker, filters=filters, limits=replace(limits, compression=compression)),
        base=(old.network, stretch),
        afresh=afresh,
        frozen=frozen,
    )
