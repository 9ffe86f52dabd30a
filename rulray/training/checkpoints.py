"""The state of a training run as safetensors, which can hold no code."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

SECTIONS = ("network", "best", "optimizer")


@dataclass(frozen=True)
class Checkpoint:
    network: dict[str, Tensor]
    best: dict[str, Tensor]  # the weights of the best round, where those are kept
    optimizer: dict[str, Tensor]
    history: list[dict[str, Any]]  # a record per round

    def to_bytes(self) -> bytes:
        tensors = {
            f"{section}/{name}": value
            for section in SECTIONS
            for name, value in getattr(self, section).items()
        }
        tensors["history"] = torch.frombuffer(bytearray(json.dumps(self.history).encode()), dtype=torch.uint8)
        return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Checkpoint:
        tensors = safetensors.torch.load(content)
        history = json.loads(tensors.pop("history").numpy().tobytes())
        sections: dict[str, dict[str, Tensor]] = {section: {} for section in SECTIONS}
        for key, value in tensors.items():
            section, _, name = key.partition("/")
            sections[section][name] = value
        return cls(**sections, history=history)
