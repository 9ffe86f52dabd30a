"""Held-out predictions for a fleet, by the protocol that fits what the user has."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.decisions.predictions import Criteria, predict_lives
from rulray.decisions.summary import summarise
from rulray.engine.cluster import connect
from rulray.fleet.lives import Lives
from rulray.fleet.source import Fleet
from rulray.models.design import spec_of
from rulray.models.model import TrainedModel
from rulray.pipelines.lives import map_lives
from rulray.pipelines.opening import Data
from rulray.pipelines.recipe import Recipe, work_folder
from rulray.pipelines.side_by_side import TrainingRun, is_slow, settings_of, train_each
from rulray.readers.events import read_truth
from rulray.training.folds import assign_folds

FOLDS = 5
FEWEST_FAILED_UNITS = 3  # a fold leaves one out, and a reference network needs two to train
log = logging.getLogger(__name__)


def evaluate(
    model: TrainedModel,
    fleet: Fleet,
    truth: Data | None,
    folds: int | None,
    criteria: Criteria,
    scratch: Location,
    device: str,
) -> dict[str, Any]:
    if truth is not None and model.parts:
        raise RulrayError(
            "--truth gives one RUL for each unit, and this model gives one for each part. Give the parts' failures "
            "with --events instead."
        )
    if isinstance(truth, pd.DataFrame):
        (scratch / "truth.parquet").write_bytes(truth.to_parquet())
        truth = str(scratch / "truth.parquet")
    file = Location(truth) if truth else None
    frame, protocol = held_out(model, fleet, file, folds, criteria, scratch / "work", device)
    return summarise(frame, model, criteria, protocol, bool(truth))


def held_out(
    model: TrainedModel,
    fleet: Fleet,
    truth: Location | None,
    folds: int | None,
    criteria: Criteria,
    work: Location,
    device: str,
) -> tuple[pd.DataFrame, str]:
    """Predictions, and the protocol in words. With `truth`, each current life fails when that says."""
    model.check_gives_rul()
    fleet = fleet if truth else fleet.or_limits(model.limits)
    predict = partial(predict_lives, model, criteria=criteria, share=1 / len(fleet.batches))
    frame = pd.concat(map_lives(fleet, model.columns, model.clock, predict), ignore_index=True)
    if frame.empty:
        raise RulrayError(f"{fleet.name}: no unit is ever seen running. Check the fleet and its events.")
    if truth:
        frame, units = frame[frame.current], frame.unit.unique()
        left = pd.Series(read_truth(truth, list(units)), units)[frame.unit].to_numpy()
        seen = "; the model was trained on some of these units, so the figures flatter it"
        protocol = f"truth from {truth.name}{seen if frame.trained_on.any() else ''}"
        return frame.assign(to_end=frame.to_end + left, failed=True), protocol
    if not frame.failed.any():
        raise RulrayError(
            f"{fleet.name} has no failures, so its true RUL is unknown. Give it with --truth FILE."
        )
    if not (frame.trained_on.any() or folds):
        return frame, "lives that the model was not trained on"
    failing = frame.unit[frame.failed].nunique()
    fewest = FEWEST_FAILED_UNITS - (not spec_of(model.settings.model).windowed)
    if failing < fewest:
        raise RulrayError(
            f"{fleet.name}: cross-validation needs failures of {fewest} units, and it has those of "
            f"{failing}. Evaluate on lives that the model was not trained on."
        )
    log.info("Cross-validating: a model with these settings is trained for each fold.")
    # With two folds of three failures, one of them would train on a single failure.
    folds = min(max(folds or FOLDS, 3 if failing == 3 else 2), failing)
    protocol = f"{folds}-fold cross-validation over units, training afresh with the model's settings"
    return cross_validate(model, fleet, folds, criteria, work, device), protocol


def cross_validate(
    model: TrainedModel, fleet: Fleet, folds: int, criteria: Criteria, work: Location, device: str
) -> pd.DataFrame:
    """Predictions for each fold of units by a model that never saw them.

    Scaling, training and calibration all leave the fold's units out.
    """
    columns = fleet.manifest.columns if fleet.manifest else model.columns
    columns, config = replace(columns, components=model.columns.components), settings_of(model)
    with connect(needed=is_slow(model)), work_folder(work, "evaluate") as folder:
        recipe = Recipe(fleet, columns, model.clock, folder)
        outer = assign_folds(recipe.survey.lives, folds, config.seed + 1)
        data = {
            str(i): recipe.prepare(str(i), config, left_out=outer.index[outer == i]) for i in range(folds)
        }
        models = train_each([TrainingRun(recipe, name, tasks) for name, tasks in data.items()], device)
        predict = partial(_predict_folds, models, outer, criteria, 1 / len(fleet.batches) / folds)
        return pd.concat(map_lives(fleet, columns, model.clock, predict), ignore_index=True)


def _predict_folds(
    models: list[TrainedModel], folds: pd.Series, criteria: Criteria, share: float, lives: Lives
) -> pd.DataFrame:
    fold = folds.reindex(lives.unit).to_numpy()
    return pd.concat(
        predict_lives(model, lives.select(fold == i), criteria, share) for i, model in enumerate(models)
    )
