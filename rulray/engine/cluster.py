"""Which Ray a job runs on: the caller's, one at an address, a private one, or none."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

from rulray.core.errors import RulrayError
from rulray.engine.local import environment, private_ray

ON_RAY_FROM = 256 << 20  # bytes of files; less is done before Ray would have started
ENVIRONMENT = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25"}  # a worker's report waits for the next check
LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune")
_off_ray = contextvars.ContextVar("off_ray", default=False)


def connected() -> bool:
    return "ray" in sys.modules and not _off_ray.get() and bool(sys.modules["ray"].is_initialized())


@contextlib.contextmanager
def off_ray() -> Iterator[None]:
    """Work in the block runs in this process, whatever Ray is there."""
    token = _off_ray.set(True)
    try:
        yield
    finally:
        _off_ray.reset(token)


@contextlib.contextmanager
def connect(address: str | None = None, needed: bool = True, **local_options: Any) -> Iterator[None]:
    """Use the Ray that is running, else the one at `address` or RAY_ADDRESS, else a private one if `needed`.

    A Ray that this starts or joins ends with the block. `local_options` go to `ray.init` for a private one.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    if _off_ray.get() or not (connected() or address or needed):
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(ENVIRONMENT))
        stack.enter_context(_quiet())
        options = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        with own_signals():  # Ray's handler prints a stack dump
            if not connected() and address in (None, "", "local"):
                stack.enter_context(private_ray(**options, **local_options))
            elif not connected():
                stack.enter_context(_joined(str(address), options))
        yield


@contextlib.contextmanager
def own_signals() -> Iterator[None]:
    """Undo the signal handlers that Ray installs within the block."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence Ray in the block.

    Ray's libraries log pages for each stage. rulray's own log says what users need, restarts included.
    """
    levels = {name: logging.getLogger(name).level for name in LOGGERS}
    quieten()
    try:
        yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)


def quieten() -> None:
    """Silence Ray's loggers. Each of Ray's libraries sets its log level anew when it is imported."""
    for name in () if os.environ.get("RULRAY_DEBUG") else LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)


@contextlib.contextmanager
def _joined(address: str, options: dict[str, Any]) -> Iterator[None]:
    import ray

    if address.startswith(("http://", "https://", "ray://")):
        raise RulrayError(
            f"{address} is where jobs are submitted. Run this command through `ray job submit`, "
            "or on a node of the cluster with --address auto."
        )
    try:
        if address != "auto":  # Ray would retry a wrong address for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, **options)
    except (OSError, ValueError, OverflowError) as error:
        raise RulrayError(
            f"No Ray cluster answers at {address}. Give HOST:PORT of its head, or leave --address and "
            "RAY_ADDRESS unset to run on this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def users_errors() -> Iterator[None]:
    """Unwrap errors in the block. A RulrayError from a worker arrives as itself, not wrapped in pages of traceback."""
    try:
        yield
    except Exception as error:
        cause: Any = error
        while cause is not None and not (isinstance(cause, RulrayError) and not hasattr(cause, "cause")):
            cause = (
                getattr(cause, "cause", None) or getattr(cause, "controller_failure", None) or cause.__cause__
            )
        if cause is None or cause is error:
            raise
        raise cause from None
