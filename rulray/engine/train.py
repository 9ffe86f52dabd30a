"""A training task under Ray Train, with checkpoints and restarts."""

from __future__ import annotations

import inspect
import logging
import os
import tempfile
import threading
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.fs
import ray.train
import ray.train.torch
import torch.distributed
from ray.train.backend import Backend
from ray.util.queue import Queue

from rulray.core.errors import DivergedError, RulrayError
from rulray.core.storage import Location
from rulray.engine import local
from rulray.engine.cluster import own_signals, quieten, users_errors
from rulray.engine.resources import Workers, on_node, wait_for
from rulray.training.checkpoints import Checkpoint

if TYPE_CHECKING:
    from rulray.training.task import Task

CHECKPOINT = "training.safetensors"
RESTARTS = 10  # after a lost worker; waiting for a node is no restart
log = logging.getLogger(__name__)


def storage(folder: Location) -> dict[str, Any]:
    """The part of a RunConfig that makes `folder` a run's folder, reached as rulray reaches any location."""
    remote = None if folder.is_local else pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(folder.filesystem))
    return {
        "name": folder.name,
        "storage_path": folder.parent.url.split("://")[-1],
        "storage_filesystem": remote,
    }


def fit(
    task: Task, workers: Workers, run: Location, show: Callable[[dict[str, Any]], None], share: float = 1.0
) -> Checkpoint:
    """Train under Ray Train, and return the checkpoint after this `share` of the training.

    A `run` that was begun before goes on. `show` gets each report.
    """
    wait_for(workers)
    news = Queue(actor_options={"num_cpus": 0, **on_node(ray.get_runtime_context().get_node_id())})
    trainer = ray.train.torch.TorchTrainer(
        _work,
        train_loop_config={"task": ray.put(task), "share": share},
        torch_config=LoopbackConfig() if local.is_private() else None,
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count, use_gpu=workers.gpu, resources_per_worker=workers.each
        ),
        run_config=ray.train.RunConfig(
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
            callbacks=[_Relay(news)],  # type: ignore[list-item]
            **storage(run),
        ),
    )

    def listen() -> None:
        for item in iter(news.get, None):
            log.warning(item) if isinstance(item, str) else show(item)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    quieten()
    try:
        with own_signals(), users_errors(), local.training_without_api_server():
            return _read(trainer.fit().checkpoint)
    finally:
        news.put(None)
        listener.join(5)
        news.shutdown(force=True)


class _Relay(ray.train.UserCallback):
    """Passes reports on to the driver from Ray Train's controller, whose own log the driver does not show."""

    def __init__(self, news: Queue) -> None:
        self.news = news

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self.news.put(metrics[0])

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, DivergedError):
                raise error  # it would only happen again
            if "No space left on device" in str(error):
                raise RulrayError("The disk is full, so training cannot keep a checkpoint. Free some space.")
        cause = str(next(iter(worker_exceptions.values()), "")).strip().partition("\n")[0][:200]
        self.news.put(f"A training worker was lost ({cause}). Restarting from the last checkpoint.")


def _read(checkpoint: Any) -> Checkpoint:
    with checkpoint.as_directory() as folder:
        return Checkpoint.from_bytes(Path(folder, CHECKPOINT).read_bytes())


def _work(config: dict[str, Any]) -> None:
    from rulray.training.loop import Training

    context, device = ray.train.get_context(), ray.train.torch.get_device()
    rank, count = context.get_world_rank(), context.get_world_size()
    # No buffer changes in a way that matters to another worker, and sending them would double each step's waits.
    renamed = (
        "forward_sync_buffers" in inspect.signature(torch.nn.parallel.DistributedDataParallel).parameters
    )
    option = "forward_sync_buffers" if renamed else "broadcast_buffers"
    distribute = partial(ray.train.torch.prepare_model, parallel_strategy_kwargs={option: False})
    training = Training(ray.get(config["task"]), device, rank, count, distribute)
    if checkpoint := ray.train.get_checkpoint():
        training.restore(_read(checkpoint))

    def save(checkpoint: Checkpoint) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, CHECKPOINT).write_bytes(checkpoint.to_bytes())
            ray.train.report(
                checkpoint.history[-1], None if rank else ray.train.Checkpoint.from_directory(folder)
            )

    def agree(due: bool) -> bool:
        first = torch.tensor(float(due), device=device)
        torch.distributed.broadcast(first, 0)
        return bool(first)

    training.run(config["share"], save, agree)


class LoopbackConfig(ray.train.torch.TorchConfig):
    """On a private Ray the workers meet through a file, since torch's TCP store listens on every interface."""

    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other GPUs of its machine

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_meet, backend_config.backend, uuid.uuid4().hex)


def _meet(backend: str, name: str) -> None:
    context, url = ray.train.get_context(), f"file://{os.environ[local.FOLDER]}/{name}"
    torch.distributed.init_process_group(
        backend, url, rank=context.get_world_rank(), world_size=context.get_world_size()
    )
