"""A graphics card in make-believe. The CPU does the arithmetic, and whatever CUDA would refuse is refused.

It knows which memory is on the card, and what a CUDA graph may hold. It knows nothing of streams, cuDNN or NCCL.
"""

import contextlib
import weakref
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as tree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

CUDA = torch.device("cuda", 0)
READS_BACK = ("_local_scalar_dense", "nonzero", "equal", "masked_select")


def _tensors(*things):
    return [leaf for leaf in tree.tree_leaves(things) if isinstance(leaf, torch.Tensor)]


class Card:
    def __init__(self, memory):
        self.memory, self.operations, self.replays = memory, 0, 0
        self.storages, self.graph, self.asked = weakref.WeakSet(), None, False

    def holds(self, tensor):
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage() in self.storages

    def take(self, result):
        with torch._C.DisableTorchFunction():
            self.storages.update(tensor.untyped_storage() for tensor in _tensors(result))
        return result

    @property
    def used(self):
        return sum(storage.nbytes() for storage in self.storages)

    def copy(self, tensor, here, dtype=None):
        if self.holds(tensor) == here:
            return tensor.to(dtype or tensor.dtype)
        if self.graph:
            raise RuntimeError("a graph cannot hold a copy to or from the host")
        copied = tensor.to(dtype or tensor.dtype, copy=True)
        self.storages.discard(copied.untyped_storage())
        return self.take(copied) if here else copied


class Placement(TorchFunctionMode):
    """What Python asks about devices."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, _, arguments=(), options=None):
        card, options, name = self.card, dict(options or {}), getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        if name in ("device", "is_cuda", "is_cpu", "numpy", "__array__") and any(
            map(card.holds, _tensors(arguments))
        ):
            if name in ("numpy", "__array__"):
                raise TypeError("NumPy cannot read the card's memory")
            return CUDA if name == "device" else name == "is_cuda"
        if name in ("cpu", "cuda"):
            return card.copy(arguments[0], name == "cuda")
        if name == "to":
            wishes = [*arguments[1:], *options.values()]
            place = next(
                (w for w in wishes if isinstance(w, str | torch.device | torch.Tensor)), arguments[0]
            )
            dtype = next(
                (getattr(w, "dtype", w) for w in wishes if isinstance(w, torch.dtype | torch.Tensor)), None
            )
            here = card.holds(place) if isinstance(place, torch.Tensor) else "cuda" in str(place)
            return card.copy(arguments[0], here, dtype)
        named = "cuda" in str(options.get("device")) and name != "_parse_to"
        # Inside torch, a function makes its own scratch tensors on the device of its arguments.
        before, card.asked = card.asked, named or any(map(card.holds, _tensors(arguments, options)))
        try:
            result = function(*arguments, **options | ({"device": "cpu"} if named else {}))
        finally:
            card.asked = before
        return card.take(result) if named else result


class KernelRules(TorchDispatchMode):
    """What each kernel is given."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, kernel, _, arguments=(), options=None):
        card, options, name = self.card, options or {}, kernel.overloadpacket.__name__
        given = [] if name == "lift_fresh" else _tensors(arguments, options)
        there = any(map(card.holds, given)) if given else card.asked
        strays = any(tensor.dim() and not card.holds(tensor) for tensor in given)
        host_may_help = name == "copy_" or (name in ("index", "index_put_") and card.holds(arguments[0]))
        if there and strays and not host_may_help:
            raise RuntimeError(f"{name} got tensors on the card and on the host")
        if card.graph and (strays or name in READS_BACK):
            raise RuntimeError(f"a graph cannot hold {name}, which needs the host")
        if card.graph:
            card.graph.will_run(kernel, arguments)
        result = kernel(*arguments, **options)
        if card.graph and not kernel.is_view:
            card.graph.steps.append(
                (kernel, *tree.tree_map_only(torch.Tensor, torch.detach, (arguments, options, result)))
            )
        card.operations += there
        return card.take(result) if there and name != "copy_" else result


class Graph:
    """Kernels with the very memory that they were captured on. The capture itself changes nothing."""

    def __init__(self, card):
        self.card, self.steps, self.overwritten = card, [], []

    def will_run(self, kernel, arguments):
        for declared, value in zip(kernel._schema.arguments, arguments):
            if declared.alias_info and declared.alias_info.is_write:
                self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in _tensors(value)]

    @contextlib.contextmanager
    def capture(self, **_):
        self.card.graph, random = self, torch.get_rng_state()
        try:
            yield
        finally:
            self.card.graph = None
        with _plainly():
            torch.set_rng_state(random)
            for tensor, earlier in reversed(self.overwritten):
                tensor.copy_(earlier)

    def replay(self):
        self.card.replays += 1
        with _plainly():
            for kernel, arguments, options, kept in self.steps:
                for old, new in zip(_tensors(kept), _tensors(kernel(*arguments, **options))):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextlib.contextmanager
def _plainly():
    with torch.no_grad(), torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


@contextlib.contextmanager
def plugged_in(memory=1 << 34):
    """For the calling thread."""
    card, autocast, group = Card(memory), torch.autocast, torch._C._group_tensors_by_device_and_dtype

    def by_device(*arguments):
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in group(*arguments).items()}

    cuda = {
        "is_bf16_supported": lambda *_: True,
        "mem_get_info": lambda *_: (memory - card.used, memory),
        "CUDAGraph": lambda: Graph(card),
        "graph": Graph.capture,
        "stream": contextlib.nullcontext,
        **dict.fromkeys(("Stream", "current_stream", "synchronize"), mock.Mock),
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch("rulray.engine.resources._torch_has_gpu", lambda: True),
        mock.patch("rulray.core.threads.MOST", 1),
        mock.patch("torch.backends.cudnn.is_acceptable", lambda _: False),
        mock.patch("torch.autocast", lambda _, *rest, **options: autocast("cpu", *rest, **options)),
        mock.patch("torch._C._group_tensors_by_device_and_dtype", by_device),
        Placement(card),
        KernelRules(card),
    ):
        yield card
