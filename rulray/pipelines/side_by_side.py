"""Several trainings at once, each in one task."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from functools import partial

from rulray.core.settings import TrainConfig
from rulray.engine.cluster import ON_RAY_FROM, off_ray
from rulray.engine.resources import Workers, uses_gpu
from rulray.engine.tasks import run_each
from rulray.fleet.source import Fleet
from rulray.models.model import TrainedModel
from rulray.pipelines.recipe import Recipe, Tasks
from rulray.scoring.scales import is_capped

SIDE_BY_SIDE_FROM = 500  # steps of training; with fewer, all are done before Ray would have started


@dataclass(frozen=True)
class TrainingRun:
    recipe: Recipe
    name: str
    tasks: Tasks


def settings_of(model: TrainedModel) -> TrainConfig:
    """The settings for training another model like this one."""
    return model.settings.changed(cap=model.cap) if is_capped(model) else model.settings


def is_slow(model: TrainedModel) -> bool:
    return any(record["steps"] >= SIDE_BY_SIDE_FROM for record in model.training["history"])


def reading_of(fleet: Fleet) -> contextlib.AbstractContextManager[None]:
    """A block in which a small fleet is read in this process, which is faster even if Ray is up."""
    return off_ray() if fleet.work < ON_RAY_FROM else contextlib.nullcontext()


def train_each(trainings: list[TrainingRun], device: str) -> list[TrainedModel]:
    gpu = uses_gpu(device)
    # A copy of a recipe leaves its survey behind, which need not travel.
    light = [replace(training, recipe=replace(training.recipe)) for training in trainings]
    return run_each(partial(_train, Workers(gpu=gpu)), light, float(gpu))


def _train(workers: Workers, training: TrainingRun) -> TrainedModel:
    return training.recipe.train(training.name, training.tasks, workers)
