"""The MLP and the LSTM, and the loop that trains either, afresh or from a base."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from rulray.core.errors import RulrayError
from rulray.forecasting.saved import BaseNetwork, ForecastDesign

BATCH = 64
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.01
PATIENCE = 150  # batches with no gain on the held-back windows
MOST_BATCHES = 2000


class ForecastNetwork(nn.Module):
    """Windows [n, lags] to [n, outputs], through a body of `hidden` features and a linear head."""

    def __init__(self, design: ForecastDesign) -> None:
        super().__init__()
        recurrent = design.method == "lstm"
        self.body = (
            nn.LSTM(1, design.hidden, batch_first=True)
            if recurrent
            else nn.Linear(design.lags, design.hidden)
        )
        self.head = nn.Linear(design.hidden, design.outputs)

    def features(self, windows: torch.Tensor) -> torch.Tensor:
        if isinstance(self.body, nn.LSTM):
            return self.body(windows[..., None])[0][:, -1]
        return torch.relu(self.body(windows))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(windows))

    @torch.no_grad()
    def ahead(self, windows: np.ndarray, steps: int) -> np.ndarray:
        """[n, steps] after windows [n, lags]. What one call does not reach is fed its own outputs."""
        path, lags = torch.tensor(windows, dtype=torch.float32), windows.shape[1]
        while path.shape[1] < lags + steps:
            path = torch.cat([path, self(path[:, -lags:])], dim=1)
        return path[:, lags : lags + steps].double().numpy()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy().copy() for name, tensor in self.state_dict().items()}


def build(design: ForecastDesign, seed: int, base: BaseNetwork | None = None) -> ForecastNetwork:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = ForecastNetwork(design)
    if base:
        kept = {
            n: torch.tensor(w) for n, w in base.network.weights.items() if not (base.new_head and "head" in n)
        }
        try:
            network.load_state_dict({**network.state_dict(), **kept})
        except RuntimeError as error:
            raise RulrayError(
                "--base is damaged: its weights do not fit its record. Train it again."
            ) from error
    return network


def train(
    network: ForecastNetwork,
    windows: np.ndarray,
    targets: np.ndarray,
    seed: int,
    frozen: bool,
    epochs: int | None,
    held: slice | None = None,
) -> int:
    """Fit windows [n, lags] to targets [n, outputs]. Returns the epochs behind the weights that it leaves.

    With `held`, only earlier windows that share no target with those are fitted. With no `epochs`, the
    epoch that does best on the held windows is kept.
    """
    inputs, wanted = torch.tensor(windows, dtype=torch.float32), torch.tensor(targets, dtype=torch.float32)
    model: nn.Module = network
    if frozen:  # its features never change, so they are computed once
        with torch.no_grad():
            inputs, model = network.features(inputs), network.head
    count = max(1, held.start - targets.shape[1] + 1) if held else len(inputs)
    batches = -(-count // BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    generator = torch.Generator().manual_seed(seed)
    best, best_epoch, best_weights = np.inf, 0, network.weights()
    for epoch in range(1, (epochs or -(-MOST_BATCHES // batches)) + 1):
        for batch in torch.randperm(count, generator=generator).tensor_split(batches):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs[batch]), wanted[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        if epochs is None:
            with torch.no_grad():
                loss = float(nn.functional.mse_loss(model(inputs[held]), wanted[held]))
            if loss < best:
                best, best_epoch, best_weights = loss, epoch, network.weights()
            elif (epoch - best_epoch) * batches >= PATIENCE and epoch - best_epoch >= 5:
                break
    if epochs is None:
        network.load_state_dict({name: torch.tensor(array) for name, array in best_weights.items()})
    return epochs or max(best_epoch, 1)
