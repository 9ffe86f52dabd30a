"""A fleet to a calibrated model."""

from __future__ import annotations

from rulray.core.errors import RulrayError
from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.engine.resources import training_workers
from rulray.fleet.source import Fleet
from rulray.models.model import TrainedModel
from rulray.pipelines.recipe import Recipe, work_folder


def train(fleet: Fleet, config: TrainConfig, work: Location, device: str) -> TrainedModel:
    with work_folder(work, "train", fleet.fingerprint, config.identity) as folder:
        workers = training_workers(config.workers, device, fleet.imported.summary["rows"])
        recipe = Recipe.of(fleet, folder)
        if fleet.limits and not recipe.survey.lives.failed.any():
            limit = fleet.limits[-1]
            raise RulrayError(
                f"{fleet.name}: no unit's {limit.sensor} has {'risen' if limit.rising else 'fallen'} to "
                f"{limit.value:g}, so there is no such time to learn. Give a limit that a unit has reached, or none "
                "for health alone; `rulray forecast --threshold` follows each unit's trend to any limit."
            )
        return recipe.train("model", recipe.prepare("model", config), workers)
