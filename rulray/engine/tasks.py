"""Independent pieces of work, such as folds or seeds, side by side."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rulray.engine.cluster import connected, off_ray, users_errors


def run_each[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], gpus: float = 0
) -> list[Result]:
    return list(each_in_turn(function, items, gpus))


def each_in_turn[Result](
    function: Callable[[Any], Result], items: Sequence[Any], gpus: float = 0
) -> Iterator[Result]:
    """`function` of each item, in order. Ray runs a task again if its worker dies, so it must be safe to repeat."""
    if not connected():
        yield from map(function, items)
        return
    import ray

    # Without `max_calls`, each task that has a GPU would get a new process.
    task: Any = ray.remote(num_gpus=gpus, max_calls=0)(_run)
    shared = ray.put(function)
    with users_errors():
        pending = deque(task.remote(shared, item) for item in items)
        while pending:
            yield ray.get(pending.popleft())


def _run[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with off_ray():  # a task that waited for others while it holds a CPU could wait for ever
        return function(item)
