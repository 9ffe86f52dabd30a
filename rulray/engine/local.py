"""A private Ray that listens on loopback only. This is the one module that reaches into Ray's private API."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

FOLDER = "RULRAY_PRIVATE_RAY"  # names a private Ray's folder in the environment of all its processes
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the node's address is loopback, and servers bind to that
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "RAY_enable_metrics_collection": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_idle_worker_killing_time_threshold_ms": "60000",  # a fresh worker takes seconds to import torch
    # The token shuts out other users of this machine. Ray reads it once in a process, so it never changes.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the block.

    Ray sets variables of its own meanwhile, so the whole environment is put back.
    """
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def is_private() -> bool:
    return FOLDER in os.environ


@contextlib.contextmanager
def private_ray(**options: Any) -> Iterator[None]:
    """Run a Ray of its own for the block. `options` go to `ray.init`."""
    with contextlib.ExitStack() as stack:
        # Socket paths must stay under 104 bytes, which rules out a long TMPDIR.
        folder = tempfile.mkdtemp(prefix="rr", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(environment(ENVIRONMENT | {FOLDER: folder}))
        import ray
        from ray._private import node, ray_constants

        stack.callback(ray.shutdown)
        with contextlib.ExitStack() as starting:
            # Even with the dashboard and usage reports off, the API server asks the clouds' metadata addresses
            # where it runs. One machine needs neither it, nor the autoscaler, nor the relay of workers' logs.
            for process in ("start_api_server", "start_monitor", "start_log_monitor"):
                starting.enter_context(mock.patch.object(node.Node, process))
            # Ray reads this switch when it is imported, which may have been before now.
            starting.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            ray.init("local", include_dashboard=False, _temp_dir=folder, **options)
        yield


def training_without_api_server() -> contextlib.AbstractContextManager[object]:
    """A block in which Ray Train runs on a private Ray without delay.

    Ray Train starts a process that frees resources if the driver is killed, and it asks the API server. A private Ray
    has none, and ends with its driver. The process would only delay the end of each run.
    """
    from ray.train import UserCallback

    cleaner = "ray.train.v2.api.data_parallel_trainer.PlacementGroupCleanerCallback"
    return mock.patch(cleaner, UserCallback) if is_private() else contextlib.nullcontext()
