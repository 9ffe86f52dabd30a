"""The training loop under Ray Train, with DistributedDataParallel and checkpoints."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.fs
import ray.train
import ray.train.torch
import torch
import torch.distributed
from ray.train.torch.config import TorchConfig, _setup_torch_process_group, _TorchBackend

from rulray.cluster.runtime import PRIVATE, capacity, quieten
from rulray.errors import RulrayError
from rulray.storage import S3, Location, filesystem
from rulray.training.loop import DivergedError, Task, Training

Progress = Callable[[dict[str, Any]], None]
CHECKPOINT = "training.safetensors"
CHECKPOINT_SECONDS = 5.0
RESTARTS = 10
READINGS_PER_WORKER = 1_000_000  # with fewer, CPU workers spend more on agreeing than they save
MOST_BY_DEFAULT = 8


@dataclass(frozen=True)
class Team:
    workers: int
    gpu: bool


def choose_team(asked: int | None, readings: int = 0) -> Team:
    """A worker for each GPU if the cluster has or can get any, else CPU workers."""
    most, now = capacity(scaled_up=True), capacity()
    limit = min(most.gpus, most.cpus) or most.cpus
    if (asked or 1) > limit:
        what = "GPUs" if most.gpus else "CPUs"
        raise RulrayError(
            f"{asked or 1} workers were asked for, and the cluster has {limit} {what}. Ask for at most that many."
        )
    useful = min(readings // READINGS_PER_WORKER + 1, MOST_BY_DEFAULT, limit)
    return Team(asked or min(now.gpus, limit) or useful, bool(most.gpus))


class _FileBackend(_TorchBackend):
    """Workers of a private Ray meet in a file: torch's usual TCP store listens on every interface."""

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        url, size = f"file://{os.environ[PRIVATE]}/{uuid.uuid4().hex}", len(worker_group)
        join = worker_group.execute_single_async
        ray.get(
            [
                join(rank, _setup_torch_process_group, backend_config.backend, rank, size, url)
                for rank in range(size)
            ]
        )


class _FileConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _FileBackend


def fit(task: Task, team: Team, run: Location, progress: Progress | None = None, share: float = 1.0) -> bytes:
    """The checkpoint after this `share` of the training. A `run` that was begun before goes on."""
    storage = {"storage_path": run.parent.url}
    if not run.is_local:
        handler = pyarrow.fs.FSSpecHandler(filesystem(run.url))
        storage = {
            "storage_path": run.parent.url.removeprefix(S3),
            "storage_filesystem": pyarrow.fs.PyFileSystem(handler),
        }  # type: ignore[dict-item]
    trainer = ray.train.torch.TorchTrainer(
        _work,
        train_loop_config={"task": ray.put(task), "progress": run / "progress.json", "share": share},
        torch_config=(_FileConfig if PRIVATE in os.environ else TorchConfig)(
            backend="nccl" if team.gpu else "gloo"
        ),
        scaling_config=ray.train.ScalingConfig(
            num_workers=team.workers, use_gpu=team.gpu, resources_per_worker={"CPU": 1, "GPU": int(team.gpu)}
        ),
        run_config=ray.train.RunConfig(
            name=run.name,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS, controller_failure_limit=RESTARTS),
            **storage,  # type: ignore[arg-type]
        ),
    )
    quieten()
    with _watching(run / "progress.json", progress):
        result = trainer.fit()
    if error := (result.metrics or {}).get("diverged"):
        raise DivergedError(error)
    return _read(result.checkpoint)


def _read(checkpoint: Any) -> bytes:
    with checkpoint.as_directory() as folder:
        return Path(folder, CHECKPOINT).read_bytes()


def _work(config: dict[str, Any]) -> None:
    context, device = ray.train.get_context(), ray.train.torch.get_device()
    rank, workers = context.get_world_rank(), context.get_world_size()
    training = Training(ray.get(config["task"]), device, rank, workers, ray.train.torch.prepare_model)
    if checkpoint := ray.train.get_checkpoint():
        training.restore(_read(checkpoint))
    resumed, saved = training.step, time.monotonic()
    while not training.has_done(config["share"]):
        metrics: dict[str, Any] = {}
        try:
            training.round()["resumed_from"] = resumed
        except DivergedError as error:  # the workers share their gradients, so all get here together
            metrics["diverged"] = str(error)
        if rank == 0 and not metrics:
            with contextlib.suppress(RulrayError):  # a progress bar is not worth a restart
                config["progress"].write_json(training.history[-1])
        last = bool(metrics) or training.has_done(config["share"])
        due = torch.tensor(float(last or time.monotonic() - saved > CHECKPOINT_SECONDS), device=device)
        torch.distributed.broadcast(due, 0)
        if due:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, CHECKPOINT).write_bytes(training.checkpoint())
                ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder) if rank == 0 else None)
            saved = time.monotonic()
        if last:
            return


@contextlib.contextmanager
def _watching(file: Location, progress: Progress | None) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while progress:
            last = done.wait(0.5)
            with contextlib.suppress(RulrayError):  # not written yet
                progress(file.read_json())
            if last:
                return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(5)
