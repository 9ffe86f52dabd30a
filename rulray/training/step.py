"""One step of training. Its shapes are fixed and it reads nothing back, so a GPU replays it as one CUDA graph."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rulray.models.layers import Network

EAGER_STEPS = 3  # before the capture, in which torch and its libraries set themselves up
LARGEST_GRADIENT = 2.0


class Batch(NamedTuple):
    """One step's examples [members, batch, ...], each member with its own."""

    prepared: Tensor
    to_end: Tensor  # steps, up to the cap
    failed: Tensor  # 1 if it failed then, and 0 if it lasted at least so long
    weight: Tensor


class Loss(nn.Module):
    def __init__(self, network: Network, price: float) -> None:
        """`price` is that of the network's penalty."""
        super().__init__()
        self.network, self.price = network, price
        # bfloat16 has float32's range, so no loss scaling is needed; cards without it use float32.
        self.halved = (
            network.roots.is_cuda and not network.layout.window and torch.cuda.is_bf16_supported(False)
        )

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, self.halved, cache_enabled=False):
            outputs = self.network(batch.prepared)
        surprise, width = self.network.surprise(outputs, batch.to_end, batch.failed)
        # Without the widths, the sharp answers near failure would take all of the gradient.
        share = width.sqrt()
        return (surprise * batch.weight * share).mean() / share.mean() + self.price * self.network.penalty()


class Step:
    def __init__(self, loss: nn.Module, weight_decay: float, capture: bool = False) -> None:
        self.loss, self.capture = loss, capture
        learnt = {name: parameter for name, parameter in loss.named_parameters() if parameter.requires_grad}
        self.parameters = list(learnt.values())
        groups = [
            {"params": own, "weight_decay": weight_decay * decays}
            for decays in (True, False)
            if (own := [parameter for name, parameter in learnt.items() if name.endswith("gates") != decays])
        ]
        self.rate = torch.zeros((), device=self.parameters[0].device)
        self.optimizer = torch.optim.AdamW(groups, self.rate, fused=True, capturable=self.rate.is_cuda)
        self._done = 0
        self._graph: tuple[torch.cuda.CUDAGraph, Batch, Tensor] | None = None

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """The loss, until the next call."""
        self.rate.fill_(rate)
        return self._replayed(batch) if self.capture else self.eager(batch)

    def eager(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss: Tensor = self.loss(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, LARGEST_GRADIENT, foreach=True)
        self.optimizer.step()
        return loss.detach()

    def state_dict(self) -> dict[str, Tensor]:
        state = self.optimizer.state_dict()["state"]
        return {f"{index}/{name}": value for index, own in state.items() for name, value in own.items()}

    def load_state_dict(self, stored: dict[str, Tensor]) -> None:
        whole = self.optimizer.state_dict()
        for key, value in stored.items():
            index, name = key.split("/")
            whole["state"].setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(whole)
        for group in self.optimizer.param_groups:  # loading has copied the rate
            group["lr"] = self.rate

    def _replayed(self, batch: Batch) -> Tensor:
        self._done += 1
        if self._done <= EAGER_STEPS:  # torch wants these on a stream of their own
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                loss = self.eager(batch)
            torch.cuda.synchronize()
            return loss
        if self._graph is None:
            graph, inputs = torch.cuda.CUDAGraph(), Batch(*(tensor.clone() for tensor in batch))
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._graph = graph, inputs, self.eager(inputs)
        graph, inputs, loss = self._graph
        for kept, tensor in zip(inputs, batch):
            kept.copy_(tensor)
        graph.replay()
        return loss
