"""A search under Ray Tune: Optuna proposes the trials, and ASHA stops the weak ones."""

from __future__ import annotations

import contextlib
import io
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from rulray.core.errors import DivergedError, RulrayError
from rulray.core.settings import NAMES
from rulray.core.storage import Location
from rulray.engine.cluster import own_signals, quieten
from rulray.engine.local import environment, is_private
from rulray.engine.resources import Workers, available
from rulray.engine.train import RESTARTS, storage
from rulray.training.space import Space
from rulray.training.trials import RUNGS, SearchBudget, Trial, log_trials

# From a trial's number and settings to its loss and its RMSE at each rung.
RunTrial = Callable[[int, dict[str, Any]], Iterator[tuple[float, float]]]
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
    """One trial as Ray Tune runs it.

    A step is the training up to the next rung. If its worker is lost, Tune runs the trial again.
    """

    def setup(self, config: dict[str, Any], shared: tuple[RunTrial, int] | None = None) -> None:
        self.shared = shared or self.shared  # type: ignore[has-type]
        self.rungs, self.cpu_seconds = self.shared[0](config["number"], _params(config)), 0.0
        self.so_far: dict[str, list[float]] = {"losses": [], "errors": []}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        began, rung = time.thread_time(), len(self.so_far["losses"])
        try:
            loss, error = next(self.rungs)
        except DivergedError:  # the settings' own fault, unlike any other, so the searcher learns it
            return self.so_far | {"loss": math.inf, "budget": 0, "failure": DIVERGED, "done": True}
        self.so_far = {"losses": [*self.so_far["losses"], loss], "errors": [*self.so_far["errors"], error]}
        self.cpu_seconds += time.thread_time() - began
        progress = {"budget": self.shared[1] ** rung, "done": rung + 1 == len(RUNGS)}
        return self.so_far | progress | {"loss": loss, "cpu_seconds": self.cpu_seconds}


class _Searcher(OptunaSearch):
    """Optuna's searcher, with a limit on time.

    No trial begins once the time is up. Tune's own limit would also end the trials that are running.
    """

    deadline = math.inf

    def suggest(self, trial_id: str) -> Any:
        return self.FINISHED if self._ot_trials and time.time() > self.deadline else super().suggest(trial_id)


def _params(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name in NAMES}


def _record(config: dict[str, Any], result: dict[str, Any], began: float, lost: bool) -> Trial:
    losses, errors = (list(result.get(name, [])) for name in ("losses", "errors"))
    failure = "its worker kept failing" if lost else result.get("failure", "")
    state = "failed" if failure else "finished" if len(losses) == len(RUNGS) else "stopped"
    elapsed = max(result.get("timestamp", began) - began, 0)
    return Trial(
        config["number"],
        _params(config),
        state,
        losses,
        errors,
        result.get("cpu_seconds", 0.0),
        elapsed,
        failure,
    )


class _Progress(tune.Callback):
    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        ended = [other for other in trials if other.is_finished() and other is not trial]
        log_trials([_record(t.config, t.last_result, 0, t.status == "ERROR") for t in (*ended, trial)])

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        log.warning(f"Trial {trial.config['number']} lost its worker. Running it again.")


def search(
    run_trial: RunTrial, space: Space, budget: SearchBudget, workers: Workers, folder: Location
) -> list[Trial]:
    """Every trial of the search. If it was begun before in `folder`, it goes on."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    per_trial: dict[str, float] = {"CPU": 1, "GPU": GPU_PER_TRIAL * workers.gpu}
    at_once = None
    if workers.count > 1:
        # The trial only directs its workers. Were it to hold a CPU, they might never get theirs.
        per_trial, at_once = {"memory": 2**20}, available("GPU" if workers.gpu else "CPU") // workers.count
        at_once = max(at_once, 1) + (not is_private())
    trainable = tune.with_resources(
        tune.with_parameters(_Trainable, shared=(run_trial, budget.reduction)),
        tune.PlacementGroupFactory([per_trial]),
    )
    # Trials that wait for room are what makes an autoscaler add nodes.
    waiting = {"TUNE_MAX_PENDING_TRIALS_PG": str(max(available("CPU") // 2, 1 if is_private() else 4))}
    state = folder / "state"
    # Tune prints a table when a trial is lost, and stdout is for the answer.
    with (
        environment(ENVIRONMENT | waiting),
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
            tuner = _tuner(trainable, space, budget, at_once, state)
        grid: Any = tuner.fit()
    results = [result for result in grid if result.config]
    if not results:
        raise RulrayError("The search ended before any trial did. Run it again.")
    began = min(r.metrics.get("timestamp", math.inf) - r.metrics.get("time_total_s", 0) for r in results)
    return [_record(result.config, result.metrics, began, bool(result.error)) for result in results]


def _tuner(
    trainable: Any, space: Space, budget: SearchBudget, at_once: int | None, state: Location
) -> tune.Tuner:
    factor = budget.reduction
    last = factor ** (len(RUNGS) - 1)
    asha = ASHAScheduler("budget", "loss", "min", max_t=last, grace_period=1, reduction_factor=factor)
    searcher = _Searcher(
        space, "loss", "min", sampler=optuna.samplers.TPESampler(seed=space.base.seed, n_startup_trials=6)
    )
    searcher.deadline = time.time() + 60 * (math.inf if budget.minutes is None else budget.minutes)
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
