"""A search under Ray Tune: Optuna proposes the trials, and ASHA stops the weak ones."""

from __future__ import annotations

import contextlib
import io
import logging
import math
import os
from typing import Any
from unittest import mock

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from rulray.core.errors import DivergedError, RulrayError
from rulray.core.settings import NAMES
from rulray.core.storage import Location
from rulray.engine.cluster import own_signals, quieten
from rulray.engine.local import is_private
from rulray.engine.resources import Workers, available
from rulray.engine.searcher import FamilySearcher
from rulray.engine.train import RESTARTS, fit, storage
from rulray.training.rungs import MakeTask, Rungs, error_of
from rulray.training.space import Space
from rulray.training.trials import RUNGS, Budget, Trial, log_trials

GPU_PER_TRIAL = 0.25
DIVERGED = "Training diverged. Give a lower learning_rate."
ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints tables at any verbosity
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3",
}
log = logging.getLogger(__name__)


class _Trainable(tune.Trainable):
    """A step is the training up to the next rung. If its worker is lost, Tune runs the trial again."""

    def setup(self, config: dict[str, Any], shared: tuple[Rungs, Workers] | None = None) -> None:
        self.shared = shared or self.shared  # type: ignore[has-type]
        self.errors: list[float] = []

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        rung = len(self.errors)
        try:
            histories = self._train(rung)
        except DivergedError:
            histories = {self.config["number"]: [{}]}
        history = histories[self.config["number"]]
        result = {
            "rmse": error_of(history),
            "rung": rung,
            "trained": [[n, error_of(of)] for n, of in histories.items()],
        }
        if result["rmse"] == math.inf:  # the settings' own fault, unlike any other, so the searcher learns it
            return result | {"budget": 0, "errors": self.errors, "failure": DIVERGED, "done": True}
        self.errors = [*self.errors, error_of(history)]
        cpu_seconds = sum(record["cpu_seconds"] for record in history)
        progress = {"budget": self.shared[0].reduction ** rung, "done": len(self.errors) == len(RUNGS)}
        return result | progress | {"errors": self.errors, "cpu_seconds": cpu_seconds}

    def _train(self, rung: int) -> dict[int, list[dict[str, Any]]]:
        """The history of this trial, and of any that were trained with it, by number."""
        (rungs, workers), number, params = self.shared, self.config["number"], _params(self.config)
        if workers.count > 1:
            task, run = rungs.make_task(params), rungs.folder / self.trial_id
            return {number: fit(task, workers, run, lambda _: None, RUNGS[rung]).history}
        family = {number: params} | dict(self.config["family"])
        reached = rungs.reach(rung, family, self.config["rivals"][rung - 1])
        return {each: checkpoint.history for each, checkpoint in reached.items()}


def _params(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name in NAMES}


def _record(config: dict[str, Any], result: dict[str, Any], began: float, lost: bool) -> Trial:
    errors, failure = (
        list(result.get("errors", [])),
        "its worker kept failing" if lost else result.get("failure", ""),
    )
    state = "failed" if failure else "finished" if len(errors) == len(RUNGS) else "stopped"
    elapsed = max(result.get("timestamp", began) - began, 0)
    return Trial(
        config["number"], _params(config), state, errors, result.get("cpu_seconds", 0.0), elapsed, failure
    )


class _Progress(tune.Callback):
    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        ended = [other for other in trials if other.is_finished() and other is not trial]
        log_trials([_record(t.config, t.last_result, 0, t.status == "ERROR") for t in (*ended, trial)])

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        log.warning(f"Trial {trial.config['number']} lost its worker. Running it again.")


def search(
    make_task: MakeTask, space: Space, budget: Budget, workers: Workers, folder: Location
) -> list[Trial]:
    """Every trial of the search. If it was begun before in `folder`, it goes on."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    per_trial: dict[str, float] = {"CPU": 1, "GPU": GPU_PER_TRIAL * workers.gpu}
    at_once = None
    if workers.count > 1:
        # The trial only directs its workers. Were it to hold a CPU, they might never get theirs.
        per_trial, at_once = {"memory": 2**20}, available("GPU" if workers.gpu else "CPU") // workers.count
        at_once = max(at_once, 1) + (not is_private())
    rungs = Rungs(make_task, workers.device, folder / "runs", budget.reduction)
    trainable = tune.with_resources(
        tune.with_parameters(_Trainable, shared=(rungs, workers)),
        tune.PlacementGroupFactory([per_trial]),
    )
    # Trials that wait for room are what makes an autoscaler add nodes.
    waiting = {"TUNE_MAX_PENDING_TRIALS_PG": str(max(available("CPU") // 2, 1 if is_private() else 4))}
    state = folder / "state"
    # Tune prints a table when a trial is lost, and stdout is for the answer.
    with (
        mock.patch.dict(os.environ, ENVIRONMENT | waiting),
        own_signals(),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        quieten()
        if any(file.location.name.startswith("searcher-state") for file in state.files()):
            log.warning("Going on with the search that was begun before.")
            path, filesystem = state.url.split("://")[-1], storage(state)["storage_filesystem"]
            tuner = tune.Tuner.restore(path, trainable, restart_errored=True, storage_filesystem=filesystem)
        else:
            state.remove()
            searcher = FamilySearcher(
                space, budget, 1 if workers.count > 1 else budget.family_size(workers.gpu)
            )
            tuner = _tuner(trainable, searcher, budget, at_once, state)
        grid: Any = tuner.fit()
    results = [result for result in grid if result.config]
    if not results:
        raise RulrayError("The search ended before any trial did. Run it again.")
    began = min(r.metrics.get("timestamp", math.inf) - r.metrics.get("time_total_s", 0) for r in results)
    return [_record(result.config, result.metrics, began, bool(result.error)) for result in results]


def _tuner(
    trainable: Any, searcher: FamilySearcher, budget: Budget, at_once: int | None, state: Location
) -> tune.Tuner:
    factor = budget.reduction
    last = factor ** (len(RUNGS) - 1)
    asha = ASHAScheduler("budget", "rmse", "min", max_t=last, grace_period=1, reduction_factor=factor)
    return tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=asha,
            num_samples=budget.trials or -1,
            max_concurrent_trials=at_once,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            failure_config=tune.FailureConfig(max_failures=RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            callbacks=[_Progress()],
            verbose=0,
            **storage(state),
        ),
    )
