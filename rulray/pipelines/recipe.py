"""The one training recipe: survey the fleet, split its units, draw examples, fit, and calibrate."""

from __future__ import annotations

import contextlib
import hashlib
import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from rulray.core.errors import RulrayError
from rulray.core.outputs import claim_folder
from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.core.threads import one_thread
from rulray.engine.cluster import connected
from rulray.engine.resources import Workers, require_shared, training_workers
from rulray.features.covariates import fit_covariates
from rulray.features.scaling import Scaler
from rulray.features.screening import most_telling, screen
from rulray.features.state import Tracker
from rulray.features.survey import Survey, joined
from rulray.fleet.clock import Clock
from rulray.fleet.lives import Lives
from rulray.fleet.rows import Columns
from rulray.fleet.source import Fleet
from rulray.models.age import AgeCurve
from rulray.models.calibration import FEWEST_UNITS
from rulray.models.design import spec_of, with_defaults
from rulray.models.ensemble import Ensemble
from rulray.models.model import TrainedModel
from rulray.models.store import FORMAT, identified
from rulray.models.weibull import AgeAndFacts
from rulray.pipelines.lives import map_lives, survey_fleet
from rulray.readers.layout import listed
from rulray.readers.vibration import figures_among
from rulray.training import verdicts
from rulray.training.checkpoints import Checkpoint
from rulray.training.examples import Sampler, Shard
from rulray.training.fingerprints import packed
from rulray.training.finishing import finish, trees_for
from rulray.training.folds import check_trainable, ensemble_folds, is_trained_on
from rulray.training.loop import Training
from rulray.training.normal import FALSE_ALARMS, fit_normal, sampled_units
from rulray.training.task import ENOUGH_FAILURES, Task, default_cap

Tasks = dict[str, Task]  # by part; a fleet without parts has the one named ""
Finished = dict[str, tuple[Ensemble, dict[str, Any]]]
log = logging.getLogger(__name__)


@contextlib.contextmanager
def work_folder(root: Location, *identity: object) -> Iterator[Location]:
    """A folder in `root`, the same for the same `identity`. It outlives a killed run, and goes on success."""
    claim_folder(root, "rulray's work", r"[0-9a-f]{16}/(shards|runs|trials|search)/.*")
    require_shared(writes=[root])
    folder = root / hashlib.sha256(repr((FORMAT.version, identity)).encode()).hexdigest()[:16]
    yield folder
    folder.remove()
    if not root.files():
        root.remove()


@dataclass(frozen=True)
class Recipe:
    fleet: Fleet
    columns: Columns
    clock: Clock
    work: Location

    @classmethod
    def of(cls, fleet: Fleet, work: Location) -> Recipe:
        return cls(fleet, fleet.imported.columns, fleet.imported.clock, work)

    @cached_property
    def survey(self) -> Survey:
        return survey_fleet(self.fleet, self.columns, self.clock)

    @cached_property
    def has_unread_units(self) -> bool:
        """Some or all units are known only from their work orders."""
        named = set() if self.fleet.events is None else set(self.fleet.events["unit"].unique().to_pylist())
        return self.columns.no_sensors or (
            self.clock.has_dates and bool(named.difference(self.survey.lives.unit))
        )

    def prepare(self, name: str, config: TrainConfig, left_out: Collection[str] = ()) -> Tasks:
        return self.with_examples(name, self.tasks(config, left_out))

    def tasks(
        self, config: TrainConfig, left_out: Collection[str] = (),
        adapt: Callable[[Scaler, Lives], Scaler] | None = None,
    ) -> Tasks:  # fmt: skip
        """A task for each part, with no examples yet. Each member holds out a fold of the units."""
        lives, members = self.survey.lives, with_defaults(config)["members"]
        lives = lives[pd.Index(left_out).get_indexer(lives.unit) < 0]
        where = f"{self.fleet.name}, less the units that are held out," if len(left_out) else self.fleet.name
        if self.columns.no_sensors:
            lives = lives[lives.renewed | lives.aged]
            if spec_of(config.model).windowed or adapt or not lives.failed.any():
                raise RulrayError(
                    f"{where} has no sensors, and so needs failures of known age and the default model. "
                    "Check the notes of its import, and use `rulray train`."
                )
        check_trainable(lives, where, bool(adapt) or spec_of(config.model).windowed)
        parts = {str(part): own for part, own in lives.groupby("component")}
        for part, own in parts.items():
            parts[part] = own.assign(fold=own.unit.map(ensemble_folds(own, members, config.seed)))
        leading = max(parts.values(), key=lambda own: own.failed.sum())

        trained_on = self.survey.of_units(leading.unit[is_trained_on(leading.fold, members)])
        trusted, sample = self.fleet.manifest.trusted if self.fleet.manifest else (), trained_on.sample
        scaler, dropped = screen(sample, self.columns, trusted)
        if not scaler.columns.sensors:
            reasons = "; ".join(f"{sensor}: {reason}" for sensor, reason in list(dropped.items())[:5])
            raise RulrayError(
                f"{self.fleet.name} has no sensor to learn from ({reasons}). Import it with sensors that vary, "
                "or import its work orders with --no-sensors."
            )
        scaler = adapt(scaler, sample) if adapt else scaler
        limits = scaler.fit_limits(sample).with_room(int(lives.failed.sum()), ENOUGH_FAILURES)
        covariates, unused = fit_covariates(trained_on.lives, self.fleet.records(self.clock), self.clock)
        cap = (config.cap or default_cap(lives, self.clock.units_per_step)) / self.clock.units_per_step
        tracker, tasks = Tracker(scaler, limits, self.clock), {}
        for part, own in parts.items():
            sensors = most_telling(sample.select(sample.component == part) if part else sample, scaler)
            task = Task.for_lives(config, own, tracker, covariates, sensors, cap)
            if self.has_unread_units and covariates.facts and task.failures >= FEWEST_UNITS:
                known, inputs = self.fleet.records(self.clock).facts, task.design.layout.names
                task = replace(task, by_facts=AgeAndFacts.fit(own, known, covariates, inputs))
            tasks[part] = replace(task, notes={"dropped": dropped | unused})
        return tasks

    def with_examples(self, name: str, tasks: Tasks) -> Tasks:
        """The tasks with their examples.

        One pass over the fleet draws those of all parts, and the lives that show its normal behaviour.
        """
        samplers = {part: task.sampler() for part, task in tasks.items()}
        leading, task = max(tasks.items(), key=lambda item: item[1].failures)
        columns = task.tracker.scaler.columns
        units = sampled_units(task.lives, len(columns.sensors))
        write = partial(_write_examples, samplers, self.work / f"shards/{name}", leading, units)
        written, samples = zip(*map_lives(self.fleet, columns, self.clock, write))
        sample = joined(list(samples), (*columns.sensors, *columns.settings))
        # A bearing grows quieter as it runs in.
        rising = figures_among(columns.sensors, listed(self.fleet.layout.waveform))
        normal = fit_normal(task.tracker, sample, task.config.false_alarms or FALSE_ALARMS, rising)
        return {
            part: replace(
                task, shards=tuple(shard for batch in written for shard in batch[part]), normal=normal
            )
            for part, task in tasks.items()
        }

    def train(self, name: str, tasks: Tasks, workers: Workers, **notes: Any) -> TrainedModel:
        """Fit and calibrate each part's task, and return the model.

        After an interruption, the same call goes on from the last checkpoint.
        """
        finished = {}
        with one_thread(), ThreadPoolExecutor(1) as spare_core:
            for index, (part, task) in enumerate(tasks.items()):
                trees = spare_core.submit(trees_for, task)
                checkpoint = (
                    fit(task, workers, self.work / f"runs/{name}-{index}") if task.has_network else None
                )
                finished[part] = finish(task, checkpoint, trees.result())
        return self.model(tasks, finished, workers=workers.count, **notes)

    def model(self, tasks: Tasks, finished: Finished, **notes: Any) -> TrainedModel:
        given, layout, limits = first(tasks).given, self.fleet.layout, self.fleet.limits
        notes["renewals"] = self.fleet.manifest.summary.get("renewals", 0) if self.fleet.manifest else 0
        parts = {
            part: TrainedModel(given, layout, record | notes, limits, predictor=ensemble)
            for part, (ensemble, record) in finished.items()
        }
        if "" in parts:
            return identified(parts[""])
        name = max(parts, key=lambda part: tasks[part].failures)
        lives, task = pd.concat(task.lives for task in tasks.values()), tasks[name]
        with_rul = {part for part, own in parts.items() if own.gives_rul}
        verdict = verdicts.of_parts({part: own.training["verdict"] for part, own in parts.items()}, with_rul)
        losses = [own.training["log_loss"] for own in parts.values() if own.training["log_loss"] is not None]
        prints = [shard.lives.fingerprint for own in tasks.values() for shard in own.shards]
        record = parts[name].training | {
            "units": lives.unit.nunique(),
            "failures": int(lives.failed.sum()),
            "censored": int((~lives.failed).sum()),
            "validation_rmse": verdict["rmse"],
            "log_loss": float(np.mean(losses)) if losses else None,
            "verdict": verdict,
            "fingerprints": packed(np.concatenate(prints)),
            "lifetimes": AgeCurve.of_lives(lives).record(self.clock.units_per_step),
        }
        unseen = task.bare()
        return identified(TrainedModel(given, layout, record, limits, predictor=unseen, parts=parts))


def first(tasks: Tasks) -> Task:
    """Any one of the tasks, for what all parts share."""
    return next(iter(tasks.values()))


def _write_examples(
    samplers: dict[str, Sampler], folder: Location, leading: str, units: pd.Index, lives: Lives
) -> tuple[dict[str, list[Shard]], Lives]:
    shards = {
        part: sampler.write(lives.select(lives.component == part), folder)
        for part, sampler in samplers.items()
    }
    sample = lives.select((lives.component == leading) & ~lives.blank & (units.get_indexer(lives.unit) >= 0))
    columns = samplers[leading].tracker.scaler.columns
    return shards, joined([sample], (*columns.sensors, *columns.settings))


def fit(task: Task, workers: Workers, run: Location, share: float = 1.0) -> Checkpoint:
    """Train under Ray Train if Ray is up, and otherwise in this process. Returns the checkpoint after this `share`."""
    show, file = _RoundLog(), run / "training.safetensors"
    if connected():
        from rulray.engine import train

        return train.fit(task, workers, run, show, share)

    def save(checkpoint: Checkpoint) -> None:
        file.write_bytes(checkpoint.to_bytes())
        show(checkpoint.history[-1])

    training = Training(task, workers.device)
    if file.exists():
        training.restore(Checkpoint.from_bytes(file.read_bytes()))
    return training.run(share, save)


class _RoundLog:
    resumed_from = 0

    def __call__(self, record: dict[str, Any]) -> None:
        if record["resumed_from"] != self.resumed_from:
            self.resumed_from = record["resumed_from"]
            log.warning(f"Training went on from step {self.resumed_from} of {record['steps']}.")
        text = "training: step {step} of {steps}, validation RMSE {validation_rmse:.2f}".format(**record)
        log.info(text, extra={"done": record["step"] / record["steps"]})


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
