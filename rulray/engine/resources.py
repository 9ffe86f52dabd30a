"""What a job asks of the cluster, and waiting until the cluster has it."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rulray.core.errors import RulrayError
from rulray.core.storage import DRAFT, Location
from rulray.engine.cluster import connected
from rulray.engine.local import is_private

DEVICES = ("auto", "cpu", "gpu")
READINGS_PER_WORKER = 1_000_000  # with fewer, CPU workers spend more on agreeing than they save
READINGS_PER_GPU = 20_000_000  # one alone replays its step as a CUDA graph, which several cannot
MOST_BY_DEFAULT = 8
PATIENCE = 3.0  # seconds in which Ray grants what is free
CPUS_PER_GPU = 8  # in scoring, where decoding costs more than the network
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workers:
    """How many workers a training run has, and whether each has a GPU."""

    count: int = 1
    gpu: bool = False

    @property
    def device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    @property
    def each(self) -> dict[str, float]:
        return {"CPU": 1, "GPU": 1} if self.gpu else {"CPU": 1}


def available(resource: str) -> int:
    """How many of `CPU` or `GPU` the nodes that are up have."""
    if not connected():
        return int(resource == "CPU")
    import ray

    return int(ray.cluster_resources().get(resource, 0))


def wait_for(workers: Workers) -> None:
    """Wait until the cluster has room for the `workers`. The request is what makes an autoscaler add nodes.

    CPUs come free by themselves as tasks end. Another job may hold a GPU for hours, so one must be free.
    """
    resource = "GPU" if workers.gpu else "CPU"
    if available(resource) >= workers.count and not workers.gpu:
        return
    if available(resource) < workers.count and (is_private() or not connected()):
        raise RulrayError(
            f"This needs {workers.count} {resource}s, and this machine has {available(resource)}. "
            "Ask for fewer workers, or give the --address of a cluster."
        )
    with _request(workers) as granted:
        patience = PATIENCE * (available(resource) >= workers.count)
        while not granted(patience):
            busy = ", but they are in use" if available(resource) >= workers.count else ""
            log.warning(
                f"Waiting for {workers.count} {resource}(s); the cluster has {available(resource)} now{busy}."
            )
            patience = 30.0


@contextlib.contextmanager
def _request(workers: Workers) -> Iterator[Callable[[float], bool]]:
    """A function that waits so many seconds for room, and says whether there is some."""
    import ray

    group = ray.util.placement_group([workers.each] * workers.count)
    try:
        yield group.wait
    finally:
        ray.util.remove_placement_group(group)


def _are_free(gpus: int) -> bool:
    with _request(Workers(gpus, True)) as granted:
        return granted(PATIENCE)


def _torch_has_gpu() -> bool:
    """Whether torch can run on a GPU here.

    torch also finds a card that is too old or too new for its build. Only running something on it tells.
    """
    import torch

    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add(1).item())
    except RuntimeError:
        return False


def uses_gpu(device: str) -> bool:
    """Whether the job should run on a GPU.

    Ray also counts GPUs that torch cannot use, so a task that holds one is asked.
    """
    if device not in DEVICES:
        raise RulrayError(f"The device cannot be {device!r}. Give {', '.join(DEVICES)}.")
    if device == "cpu" or (device == "auto" and connected() and not available("GPU")):
        return False
    if not connected():
        usable = _torch_has_gpu()
    elif device == "auto" and not _are_free(1):
        log.warning(
            "The cluster's GPUs are in use, so this runs on CPUs. To wait for one, give --device gpu."
        )
        return False
    else:
        import ray

        wait_for(Workers(gpu=True))
        usable = bool(ray.get(ray.remote(num_cpus=0, num_gpus=0.01)(_torch_has_gpu).remote()))
    if device == "gpu" and not usable:
        raise RulrayError("torch finds no GPU that it can use. Install its CUDA build, or give --device cpu.")
    return usable


def training_workers(asked: int | None, device: str, readings: int = 0) -> Workers:
    """The workers to train with: by default as many as the fleet keeps busy, of those that are up and free."""
    gpu = uses_gpu(device)
    wait_for(Workers(asked or 1, gpu and connected()))
    useful = min(readings // (READINGS_PER_GPU if gpu else READINGS_PER_WORKER) + 1, MOST_BY_DEFAULT)
    # The trees are fitted meanwhile, and need a core.
    count = max(min(useful, available("CPU") - 1, available("GPU") if gpu else useful), 1)
    while gpu and not asked and count > 1 and not _are_free(count):
        count //= 2
    return Workers(asked or count, gpu)


def scoring_gpus(device: str) -> float:
    """The share of a GPU for each scoring task. Unless asked for, GPUs are used only if every CPU gets a share."""
    few = available("CPU") > CPUS_PER_GPU * available("GPU")
    return 1 / CPUS_PER_GPU if not (device == "auto" and few) and uses_gpu(device) else 0.0


def _sees(path: str) -> bool:
    return os.path.exists(path)


def require_shared(reads: Iterable[Location] = (), writes: Iterable[Location] = ()) -> None:
    """Refuse a local path that another machine of the cluster does not see as this one does."""
    if not connected():
        return
    import ray

    wait_for(Workers())
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    nodes = [node for node in nodes if node != ray.get_runtime_context().get_node_id()]
    with contextlib.ExitStack() as stack:
        probes = {place: place for place in reads if place.is_local and nodes}
        for place in (place for place in writes if place.is_local and nodes):
            folder = place.parent
            while not folder.exists():
                folder = folder.parent
            probes[place] = folder / f".{secrets.token_hex(8)}{DRAFT}"
            with place.doing("write"):
                stack.enter_context(probes[place].held())
        for place, probe in probes.items():
            look: Any = ray.remote(num_cpus=0)(_sees)
            if not all(ray.get([look.options(**on_node(node)).remote(probe.url) for node in nodes])):
                raise RulrayError(
                    f"{place} is a path on this machine, and the cluster's other machines cannot reach it. "
                    "Give a location on S3 or on a disk that they all share."
                )


def on_node(node: str) -> dict[str, Any]:
    """Options that run a task or an actor there."""
    return {"label_selector": {"ray.io/node-id": node}}
