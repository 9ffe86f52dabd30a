"""The pretrained weights that ship in the package. A model saves its own copy of them."""

from __future__ import annotations

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from rulray.models.pretrained.network import PretrainedNetwork

SHIPPED = Path(__file__).with_name("weights.safetensors")
PREFIX = "pretrained/"  # before their names in a saved model


def as_stored(network: PretrainedNetwork) -> dict[str, Tensor]:
    """The weights in half precision, in which a network that was made from stored weights loses nothing."""
    return {name: weight.half().cpu().contiguous() for name, weight in network.state_dict().items()}


def network_of(weights: dict[str, Tensor]) -> PretrainedNetwork:
    with torch.random.fork_rng(devices=[]):
        network = PretrainedNetwork()
    network.load_state_dict(weights)
    return network.eval()


def shipped_network() -> PretrainedNetwork:
    return network_of(safetensors.torch.load_file(SHIPPED))
