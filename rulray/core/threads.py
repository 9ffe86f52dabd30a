"""Batches side by side on this machine's cores, for work that is too small to wait for Ray."""

from __future__ import annotations

import contextlib
import contextvars
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

import pyarrow as pa

MOST = 4  # each holds a batch in memory, and Python's share of the work does not run side by side
_alone = contextvars.ContextVar("alone", default=False)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread in the block, as in a Ray worker.

    The networks are small, so more threads cost more CPU and save no time.
    """
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def thread_count() -> int:
    """How many threads to use: one in a Ray worker, and in a thread that `in_threads` started."""
    return 1 if _alone.get() else min(pa.cpu_count(), MOST)


def in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on several threads, in order.

    A lone item runs in the caller's thread, so that its own batches may use the cores.
    """
    threads, items = thread_count(), iter(items)
    first = list(islice(items, min(threads, 2)))
    if len(first) < 2:
        yield from map(function, chain(first, items))
        return
    with one_thread(), ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in chain((first.pop(0) for _ in range(2)), items):
            context = contextvars.copy_context()
            context.run(_alone.set, True)
            pending.append(pool.submit(context.run, function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
