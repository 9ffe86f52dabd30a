"""A model and a new fleet to the best of three: the base, the base fine-tuned, and a model from scratch."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.core.threads import one_thread
from rulray.engine.resources import training_workers
from rulray.fleet.source import Fleet
from rulray.models.ensemble import Ensemble
from rulray.models.model import TrainedModel
from rulray.pipelines.recipe import Recipe, work_folder
from rulray.training.checkpoints import Checkpoint
from rulray.training.finishing import finish
from rulray.training.task import Task
from rulray.training.transfer import Adaptation, adapt_scaler, networks_of, stretch_from, transferred


def finetune(
    base: TrainedModel, fleet: Fleet, config: TrainConfig, adaptation: Adaptation, work: Location, device: str
) -> TrainedModel:
    """The best model for the new fleet.

    The model's `training["transfer"]` says which of the three it is, and how each did on held-out units.
    """
    with work_folder(work, "finetune", base.id, fleet.fingerprint, config.identity, adaptation) as folder:
        workers = training_workers(config.workers, device, fleet.imported.summary["rows"])
        recipe = Recipe.of(fleet, folder)
        own = recipe.tasks(config, adapt=partial(adapt_scaler, base.scaler))
        cap = _cap(base, max(own.values(), key=lambda task: task.failures))
        config = config.changed(cap=cap) if base.settings.cap else config
        own = {
            part: replace(
                task, given=config, design=replace(task.design, cap=cap / recipe.clock.units_per_step)
            )
            for part, task in own.items()
        }
        tuned = recipe.with_examples(
            "tuned", {part: transferred(task, base, part, adaptation) for part, task in own.items()}
        )
        afresh = TrainConfig(
            model=config.model,
            cap=config.cap,
            seed=config.seed,
            members=config.members,
            false_alarms=config.false_alarms,
        )
        scratch = recipe.prepare("scratch", afresh.changed(cap=cap))
        scratch = {part: replace(task, given=afresh) for part, task in scratch.items()}
        models = {
            name: recipe.train(name, tasks, workers)
            for name, tasks in (("fine_tuned", tuned), ("from_scratch", scratch))
        }
        # The base's weights get the adapted scaling, without which they could not read the new fleet at all.
        with one_thread():
            models["base"] = recipe.model(
                tuned, {part: _untrained(task) for part, task in tuned.items()}, workers=1
            )
    errors = {name: model.training["validation_rmse"] for name, model in models.items()}
    best = min(models, key=lambda name: models[name].training["log_loss"])
    old, new = ({name.casefold(): name for name in each.columns.sensors} for each in (base, models["base"]))
    transfer = {
        "base_model": base.id,
        "rmse": errors,
        "best": best,
        "added": [name for key, name in new.items() if key not in old],
        "missing": [name for key, name in old.items() if key not in new],
    }
    return replace(models[best], training=models[best].training | {"transfer": transfer})


def _cap(base: TrainedModel, task: Task) -> float:
    """The new model's cap, in the unit of RUL. Unless one is given, the base's follows the length of the new lives."""
    old = networks_of(base)[""]
    stretch = stretch_from(old, task.design.life)
    cap = old.cap * stretch * task.tracker.clock.units_per_step
    cap = round(cap, 9) if stretch == 1 else float(f"{cap:.2g}")
    return task.given.cap or (cap if base.settings.cap else max(cap, task.cap))


def _untrained(task: Task) -> tuple[Ensemble, dict[str, Any]]:
    weights = replace(task, afresh=()).network().state_dict() if task.has_network else None
    return finish(task, Checkpoint(weights, {}, {}, []) if weights else None)
