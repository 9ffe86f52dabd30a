"""A model and a newer fleet to a challenger, which takes the model's place only if it is better."""

from __future__ import annotations

import contextlib
import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.decisions.contest import WORTH_A_CHANGE, contest, risks_of
from rulray.engine.cluster import connect
from rulray.engine.resources import training_workers
from rulray.fleet.lives import Lives
from rulray.fleet.source import Fleet
from rulray.models import earlier, store
from rulray.models.judge import horizons_up_to
from rulray.models.model import TrainedModel
from rulray.pipelines.lives import map_lives
from rulray.pipelines.recipe import Recipe, first, work_folder
from rulray.pipelines.side_by_side import TrainingRun, is_slow, reading_of, settings_of, train_each
from rulray.training.fingerprints import was_trained_on
from rulray.training.folds import assign_folds

FOLDS = 2
FEWEST_FAILURES = 5  # among the lives that are new to the model
log = logging.getLogger(__name__)


def retrain(model: TrainedModel, folder: Location, fleet: Fleet, device: str) -> dict[str, Any]:
    """Train a challenger, and judge it against the model.

    Every life that is new to the model is judged, by a challenger that was trained without its unit. If those win,
    the model that takes its place is trained on all units.
    """
    model.check_gives_rul()
    fleet = fleet.or_limits(model.limits)
    result = {"model": str(folder), "id": model.id, "promoted": False, "earlier": None, "comparison": None}
    lives = pd.concat(map_lives(fleet, model.columns, model.clock, partial(_new_lives, model)))
    failures = int(lives.failed.sum())
    if failures < FEWEST_FAILURES or lives.unit[lives.failed].nunique() < FOLDS:
        return result | {
            "text": f"The model stays. {failures} lives that it was not trained on have failed, and a comparison "
            f"needs {FEWEST_FAILURES}, of at least {FOLDS} units."
        }
    config = settings_of(model)
    reading = partial(reading_of, fleet)
    identity = ("retrain", model.id, fleet.fingerprint)
    with connect(needed=is_slow(model)), work_folder(Location(f"{folder}.work"), *identity) as work:
        columns = fleet.manifest.columns if fleet.manifest else model.columns
        recipe = Recipe(fleet, replace(columns, components=model.columns.components), model.clock, work)
        folds = assign_folds(lives, FOLDS, config.seed + 1)
        with reading():
            data = [recipe.prepare(str(i), config, left_out=folds.index[folds == i]) for i in range(FOLDS)]
        log.info(f"Training {FOLDS} challengers, each without some of the units that have new lives.")
        challengers = train_each([TrainingRun(recipe, str(i), tasks) for i, tasks in enumerate(data)], device)
        with reading():
            compared = _compare(model, challengers, folds, lives, recipe)
        result |= {"comparison": compared, "text": _verdict(compared)}
        if not compared["better"]:
            return result
        log.info("The challenger is better. Training it on all units.")
        with reading():
            tasks = recipe.prepare("model", config)
        workers = training_workers(config.workers, device, int(first(tasks).lives.readings.sum()))
        with reading() if workers.count == 1 and not workers.gpu else contextlib.nullcontext():
            winner = recipe.train("model", tasks, workers, retrain={"replaced": model.id, **compared})
        if store.load(folder).id != model.id:
            raise RulrayError(
                f"{folder} was replaced while this ran, and is left as it is now. Run this again."
            )
        earlier.forget_restoring(folder)
        kept = earlier.keep(folder, model.id)
        return result | {"id": store.save(winner, folder).id, "promoted": True, "earlier": str(kept)}


def _new_lives(model: TrainedModel, lives: Lives) -> pd.DataFrame:
    lives = lives.select(~lives.blank)
    table = pd.DataFrame({"unit": lives.unit, "life": lives.time[lives.offsets[:-1]], "failed": lives.failed})
    table["component"] = lives.component
    return table[~was_trained_on(lives, model.scaler, model.training)] if len(lives) else table


def _compare(
    model: TrainedModel,
    challengers: list[TrainedModel],
    folds: pd.Series,
    lives: pd.DataFrame,
    recipe: Recipe,
) -> dict[str, Any]:
    horizons = horizons_up_to(min(each.cap for each in (model, *challengers)))

    def risks(judged: TrainedModel, wanted: pd.DataFrame) -> list[pd.DataFrame]:
        chosen = pd.MultiIndex.from_frame(wanted[["unit", "component", "life"]])
        return list(
            map_lives(recipe.fleet, judged.columns, model.clock, partial(_risks, judged, chosen, horizons))
        )

    fold = lives.unit.map(folds).to_numpy()
    new = [part for i, challenger in enumerate(challengers) for part in risks(challenger, lives[fold == i])]
    return contest(pd.concat(risks(model, lives)), pd.concat(new), horizons)


def _risks(model: TrainedModel, chosen: pd.MultiIndex, horizons: np.ndarray, lives: Lives) -> pd.DataFrame:
    own = pd.MultiIndex.from_arrays([lives.unit, lives.component, lives.time[lives.offsets[:-1]]])
    return risks_of(model, lives.select(own.isin(chosen)), horizons)


def _verdict(compared: dict[str, Any]) -> str:
    share, low, high = compared["gain"].values()
    evidence = (
        f"On {compared['lives']:,} lives that neither was trained on, {compared['failures']:,} of which failed, the "
        f"challenger's error is {abs(share):.0%} {'lower' if share > 0 else 'higher'} "
        f"(90% interval of the gain: {low:+.0%} to {high:+.0%})."
    )
    if compared["better"]:
        return f"The challenger replaces the model. {evidence}"
    return f"The model stays. {evidence} It must be surely more than {WORTH_A_CHANGE:.0%} lower."
