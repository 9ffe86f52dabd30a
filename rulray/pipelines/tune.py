"""A fleet to the best model that a search finds. Each trial is a whole model, and the winner's is the one saved."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rulray.core.errors import DivergedError, RulrayError
from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.engine.cluster import off_ray
from rulray.engine.resources import Workers, training_workers
from rulray.engine.tasks import run_each
from rulray.engine.tune import GPU_PER_TRIAL, search
from rulray.features.lifetimes import median_life
from rulray.fleet.source import Fleet
from rulray.models import store
from rulray.models.model import TrainedModel
from rulray.pipelines.recipe import Recipe, fit, work_folder
from rulray.reports.search import search_page
from rulray.training.finishing import finish, trees_for
from rulray.training.folds import check_trainable
from rulray.training.loop import Training
from rulray.training.space import Space
from rulray.training.task import Task
from rulray.training.trials import RUNGS, SearchBudget, Trial, leaders, trial_table, verdict

FRESH_SEEDS = 3


@dataclass(frozen=True)
class Trials:
    recipe: Recipe
    base: TrainConfig
    workers: Workers  # of each

    def __call__(self, number: int, params: dict[str, Any]) -> Iterator[tuple[float, float]]:
        for model in self.models(str(number), params, RUNGS):
            if model.training["trained_share"] == 1:
                store.save(model, self.saved(number))
            yield model.training["log_loss"], model.training["validation_rmse"]

    def saved(self, number: int) -> Location:
        return self.recipe.work / f"trials/{number}"

    def models(self, name: str, params: dict[str, Any], shares: Collection[float]) -> Iterator[TrainedModel]:
        """Yields one trial's model after each share of the training.

        The trees wait for the last, since few trials get so far.
        """
        recipe, workers = self.recipe, self.workers
        with off_ray():  # a trial that waited for Ray Data while it holds a CPU could wait for ever
            tasks = recipe.prepare(name, self.base.changed(**params))
        learning = {part: task for part, task in tasks.items() if task.has_network}
        alone = partial(Training, device=workers.device, gpu_share=GPU_PER_TRIAL / max(len(learning), 1))
        here = {part: alone(task) for part, task in learning.items() if workers.count == 1}
        for share in shares:
            checkpoints = {
                part: here[part].run(share)
                if here
                else fit(task, workers, recipe.work / f"runs/{name}-{index}", share)
                for index, (part, task) in enumerate(learning.items())
            }
            finished = {
                part: finish(task, checkpoints.get(part), trees_for(task) if share == 1 else None)
                for part, task in tasks.items()
            }
            yield recipe.model(tasks, finished, workers=workers.count, trained_share=share)
        (recipe.work / f"shards/{name}").remove()

    def loss(self, name: str, params: dict[str, Any]) -> float:
        try:
            (model,) = self.models(f"{name}-{params['seed']}", params, [1.0])
        except DivergedError:
            return math.inf
        return float(model.training["log_loss"])


def tune(
    fleet: Fleet,
    config: TrainConfig,
    ranges: dict[str, Any],
    budget: SearchBudget,
    work: Location,
    device: str,
) -> TrainedModel:
    """Search, and return the winning model.

    `ranges` is the config file's `[search]` table. The model's `training["search"]` says what was found.
    """
    with work_folder(work, "tune", fleet.fingerprint, config.identity, ranges, budget) as folder:
        workers, recipe = training_workers(config.workers or 1, device), Recipe.of(fleet, folder)
        lives = recipe.survey.lives
        check_trainable(lives, fleet.name, needs_network=True)
        space = Space.of(config, ranges, median_life(lives.readings.to_numpy(), lives.failed.to_numpy()))
        task = max(recipe.tasks(config).values(), key=lambda task: task.failures)
        run_trial = Trials(recipe, config, workers)
        defaults = used_settings(task, space.ranges, workers.count)
        trials = search(run_trial, space, budget, workers, folder / "search")
        if not leaders(trials):
            raise RulrayError(
                f"No trial finished. Check the settings; the first failed with: {trials[0].failure}"
            )
        winner = leaders(trials)[0]
        found = _compare_with_defaults(run_trial, winner)
        found |= {"trial": winner.number, "params": winner.params, "states": Counter(t.state for t in trials)}
        model = store.load(run_trial.saved(winner.number))
    best = config.changed(**winner.params or defaults)
    table = trial_table([trial if trial.number else replace(trial, params=defaults) for trial in trials])
    page = search_page(table, winner, found["text"], model.clock.unit_name)
    files = dict(zip(store.SEARCH_FILES, (best.identity.encode(), table.to_parquet(), page)))
    training = model.training | {"search": found}
    return store.identified(replace(model, settings=best, training=training, location=None, files=files))


def used_settings(task: Task, names: Collection[str], workers: int = 1) -> dict[str, Any]:
    """The values behind the word `default`, for those of `names` that the task's network has."""
    values = task.config.given() | ({} if task.config.epochs else {"steps": task.steps(workers)})
    return {
        name: value for name, value in values.items() if name in names and name not in task.design.spec.unused
    }


def _compare_with_defaults(trials: Trials, winner: Trial) -> dict[str, Any]:
    if not winner.params:
        return {"beats_defaults": False, "text": "No trial beat the defaults."}
    seeds = [(trials.base.seed + 1 + index) % 2**31 for index in range(FRESH_SEEDS)]
    losses = []
    for name, params in (("defaults", {}), ("winner", winner.params)):
        loss, runs = partial(trials.loss, name), [params | {"seed": seed} for seed in seeds]
        alone = trials.workers.count == 1
        losses.append(
            run_each(loss, runs, GPU_PER_TRIAL * trials.workers.gpu) if alone else list(map(loss, runs))
        )
    if math.inf in losses[0] + losses[1]:
        return {
            "beats_defaults": False,
            "text": "With fresh seeds some runs diverged, so there is no comparison.",
        }
    return verdict(*losses)
