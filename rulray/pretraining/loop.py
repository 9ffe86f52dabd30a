"""The pretraining loop. A batch depends only on the seed and its step, so a run that is resumed ends the same."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from rulray.models.pretrained.comparison import compare
from rulray.models.pretrained.context import Views, views_of
from rulray.models.pretrained.network import NEAR, PretrainedNetwork, chance_alive
from rulray.pretraining.simulator import Fleets

FLEETS, HISTORIES = 64, 16  # of each part of a batch
FAILURES = ((1, 1, 2, 2, 3), (3, 3, 4, 5, 5, 7, 10, 16))  # a batch has a part from each, so none is lopsided
SENSORS = (1, 2, 3, 4, 6, 8, 12, 14, 16, 20)
HORIZONS = (0.05, 0.1, 0.17, 0.25, 0.35, 0.45, 0.6, 0.8)
LEARNING_RATE = 3e-3

Part = tuple[Views, Tensor, Tensor, Tensor]  # the inputs of histories and of pairs, and the life left


@dataclass(frozen=True)
class Batches(Dataset[list[Part]]):
    seed: int

    def __getitem__(self, step: int) -> list[Part]:
        random, parts = np.random.default_rng([self.seed, step]), []
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(random.integers(2**62))
            for failures in FAILURES:
                fleets = Fleets(FLEETS, int(random.choice(SENSORS)))
                context = fleets.context(int(random.choice(failures)))
                histories, left = fleets.histories(HISTORIES, context.typical)
                views = views_of(context)
                parts.append((views, *compare(views, histories), left))
        return parts


def loss_of(outputs: Tensor, left: Tensor) -> Tensor:
    """The surprise at the life left, known to a twentieth, and the squared error of the nearer chances."""
    horizons = left.new_tensor(HORIZONS).expand(*left.shape, -1)
    around = ((left[..., None] + NEAR) * left.new_tensor([0.975, 1.025]) - NEAR).clamp(min=0)
    alive = chance_alive(outputs, torch.cat([around, horizons], -1))
    surprise = -((alive[..., 0] - alive[..., 1]).clamp(min=0) + 1e-5).log()
    return surprise.mean() + 8 * (alive[..., 2:] - (left[..., None] > horizons).float()).square().mean()


class Pretraining:
    def __init__(self, seed: int, steps: int, device: torch.device) -> None:
        torch.manual_seed(seed)
        self.seed, self.steps, self.step, self.device = seed, steps, 0, device
        self.network = PretrainedNetwork().to(device)
        weights = list(self.network.parameters())
        # Muon suits the square layers, and learns them in fewer steps than AdamW.
        inner = [w.ndim == 2 and min(w.shape) > 32 for w in weights]
        self.optimizers = [
            torch.optim.Muon(
                [w for w, is_inner in zip(weights, inner) if is_inner],
                weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw",
            ),
            torch.optim.AdamW([w for w, is_inner in zip(weights, inner) if not is_inner], weight_decay=0, fused=True),
        ]  # fmt: skip

    def save(self, file: Path) -> None:
        parts = [self.network.state_dict(), *(optimizer.state_dict() for optimizer in self.optimizers)]
        unfinished = file.with_suffix(".unfinished")
        torch.save({"run": (self.seed, self.steps), "step": self.step, "parts": parts}, unfinished)
        unfinished.replace(file)

    def restore(self, file: Path) -> None:
        """Go on from a checkpoint. A checkpoint of another seed or length is ignored."""
        saved = torch.load(file, self.device, weights_only=True)
        if saved["run"] == (self.seed, self.steps):
            self.step = saved["step"]
            self.network.load_state_dict(saved["parts"][0])
            for optimizer, state in zip(self.optimizers, saved["parts"][1:]):
                optimizer.load_state_dict(state)

    def run(self, workers: int) -> Iterator[float]:
        """Yields each step's loss. `workers` are processes that simulate, and change no result."""
        for parts in DataLoader(
            Batches(self.seed),
            None,
            sampler=range(self.step, self.steps),
            num_workers=workers,
            prefetch_factor=8 if workers else None,
        ):
            loss = torch.stack([self._loss(*part) for part in parts]).mean()
            self.network.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 2.0, error_if_nonfinite=True)
            self.step += 1
            # The rate rises, holds, falls slowly, and then falls fast to nothing.
            slowly, fast = (1 - (self.step - 1) / (reach * self.steps) for reach in (1.6, 1))
            rate = LEARNING_RATE * min(self.step / 50, 1, 1.25 * slowly, 2 * fast)
            for optimizer in self.optimizers:
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
            yield loss.item()

    def _loss(self, views: Views, history: Tensor, pairs: Tensor, left: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16):
            context = self.network.read_context(views.to(self.device))
            outputs = self.network(context, history.to(self.device), pairs.to(self.device))
        return loss_of(outputs, left.to(self.device))
