"""The training loop. It knows nothing of Ray: a caller supplies the process group and keeps the checkpoints."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rulray.core.errors import DivergedError
from rulray.models.curve import EDGES, mean_of
from rulray.models.ensemble import NetworkEstimator
from rulray.training.checkpoints import Checkpoint
from rulray.training.examples import LOGGED, Examples
from rulray.training.step import Batch, Loss, Step
from rulray.training.task import Task

ROUNDS = 20  # checkpoints, validation and early stopping happen between them
WARM_UP = 0.05  # share of the steps
PRICE = 0.3  # of a nat that the network knows of its inputs, in lives, at a `noise` of 1
NORM_BATCHES = 50
WATCHED = 400  # examples whose errors each round records
CHECKPOINT_SECONDS = 4.0


class Training:
    def __init__(
        self, task: Task, device: torch.device | str = "cpu", worker: int = 0, workers: int = 1,
        distribute: Callable[[nn.Module], nn.Module] = lambda loss: loss, gpu_share: float = 1.0,
    ) -> None:  # fmt: skip
        """`distribute` wraps the loss so that its gradients are averaged over the workers."""
        self.task, self.worker, self.workers, self.device = task, worker, workers, torch.device(device)
        self.steps, self.network = task.steps(workers), task.network()
        self._examples, self._rows = self._load(gpu_share)
        # Survivors are evidence too, but much less of it than failures.
        evidence = (len(task.lives) * task.failures) ** 0.5
        loss = Loss(self.network.to(self.device), PRICE * task.config["noise"] / evidence)
        # Several workers average their gradients within the step, which keeps it from being captured.
        capture = self.device.type == "cuda" and workers == 1 and not task.design.spec.windowed
        self.learn = Step(distribute(loss) if workers > 1 else loss, task.config["weight_decay"], capture)
        self._norms = [module for module in self.network.modules() if isinstance(module, nn.BatchNorm1d)]
        self.step = self.resumed_from = 0
        self.history: list[dict[str, Any]] = []
        self._best: dict[str, Tensor] = {}

    def _load(self, gpu_share: float) -> tuple[Batch, list[np.ndarray]]:
        """This worker's share of every shard, and the rows that each member learns from.

        The examples go to the card if they take under half of its share of that, and else a batch at a time.
        """
        design, columns, folds = self.task.design, list[Tensor](), list[np.ndarray]()
        count = sum(len(range(self.worker, shard.count, self.workers)) for shard in self.task.shards)
        first = 0
        for shard in self.task.shards:
            own = Examples.read(shard.url)[self.worker :: self.workers]
            to_end = own.to_end + np.float32(design.whole_steps / 2)
            outcome = np.minimum(to_end, design.cap), own.failed & (to_end < design.cap), own.weight
            values = [self.network.prepare(own.inputs).half(), *(torch.tensor(x).float() for x in outcome)]
            # Joining the shards at the end would take twice the memory.
            columns = columns or [each.new_empty(count, *each.shape[1:]) for each in values]
            for column, each in zip(columns, values):
                column[first : first + len(own)] = each
            first += len(own)
            folds.append(own.fold.copy())
        size = sum(column.nbytes for column in columns)
        free, total = torch.cuda.mem_get_info(self.device) if self.device.type == "cuda" else (0, 0)
        place = self.device if 2 * size < min(free, gpu_share * total) else "cpu"
        examples = Batch(*(column.to(place) for column in columns))
        fold = np.concatenate(folds)
        examples.weight.div_(examples.weight.mean())
        return examples, [np.flatnonzero(fold != member) for member in range(design.shape.members)]

    def batches(self, count: int, random: np.random.Generator) -> Iterator[Batch]:
        size = self.task.config["batch_size"]
        drawn = np.stack([random.choice(rows, (count, size)) for rows in self._rows], 1)
        for rows in torch.from_numpy(drawn).to(self._examples.weight.device):
            yield Batch(
                *(
                    column.index_select(0, rows.flatten()).unflatten(0, rows.shape).to(self.device)
                    for column in self._examples
                )
            )

    def has_done(self, share: float) -> bool:
        return self.step >= share * self.steps - 1e-6

    def run(
        self, share: float = 1.0, save: Callable[[Checkpoint], None] | None = None,
        agree: Callable[[bool], bool] = bool,
    ) -> Checkpoint:  # fmt: skip
        """Train to this `share` of the steps. Workers must `save` together, so they `agree` on when."""
        saved = time.monotonic()
        while not self.has_done(share):
            self._round(
                next(
                    end
                    for n in range(1, ROUNDS + 1)
                    if (end := math.ceil(self.steps * n / ROUNDS)) > self.step
                )
            )
            if save and (agree(time.monotonic() - saved > CHECKPOINT_SECONDS) or self.has_done(share)):
                save(self.checkpoint())
                saved = time.monotonic()
        return self.checkpoint()

    def _round(self, stop: int) -> None:
        began, config = (time.monotonic(), time.thread_time()), self.task.config
        # Seeded by the step, so that a run resumed from a checkpoint ends exactly as an unbroken one.
        random = np.random.default_rng([config.seed, self.step, self.worker])
        torch.manual_seed(int(random.integers(2**62)))
        self.network.train()
        for norm in self._norms:
            norm.train(norm.weight.requires_grad)  # a frozen layer keeps its running statistics too
        total, count = torch.zeros((), device=self.device), stop - self.step
        for step, batch in enumerate(self.batches(count, random), self.step):
            progress = (step + 0.5) / self.steps
            total += self.learn(batch, config["learning_rate"] * min(progress / WARM_UP, 1 - progress))
        self._settle_norms(random)
        if not torch.stack([parameter.isfinite().all() for parameter in self.learn.parameters]).all():
            raise DivergedError(f"Training diverged by step {stop}. Give a lower learning_rate.")
        self.step, epoch = stop, stop / self.task.steps_per_epoch(self.workers)
        record = {"step": stop, "steps": self.steps, "epoch": epoch, "loss": total.item() / count}
        record |= {"resumed_from": self.resumed_from} | (self._errors() if self.worker == 0 else {})
        self.history.append(
            record | {"seconds": time.monotonic() - began[0], "cpu_seconds": time.thread_time() - began[1]}
        )

    @cached_property
    def _watched(self) -> dict[str, list[tuple[int, Examples]]]:
        """For each error, some members with the examples that they answer."""
        some, members = self.task.about(10 * WATCHED + 5 * self.task.judged_failures), self.network.members
        some = some[some.kind == LOGGED]
        answering = {
            "validation_rmse": some.fold,
            "train_rmse": np.where(some.fold == 0, members > 1 or -1, 0),
        }
        return {
            name: [
                (m, own[:: len(own) * members // (WATCHED + 5 * self.task.judged_failures) + 1])
                for m in range(members)
                if len(own := some[member == m])
            ]
            for name, member in answering.items()
        }

    def _errors(self) -> dict[str, float]:
        """The errors of the network alone. One that keeps its best round goes back to that after the last."""
        design, errors = self.task.design, {}
        for name, groups in self._watched.items():
            outcomes = Examples.join([own for _, own in groups]).outcomes()
            reach = outcomes.reach(design.cap)
            below = [NetworkEstimator(self.network, m).below(own.inputs, EDGES * reach) for m, own in groups]
            rul = reach * mean_of(np.concatenate(below), EDGES, design.whole_steps / max(reach, 1))
            errors[name] = outcomes.rmse(rul, reach) * self.task.tracker.clock.units_per_step
        best = min((record["validation_rmse"] for record in self.history), default=math.inf)
        if design.spec.keeps_best and errors["validation_rmse"] < best:
            self._best = {name: value.clone() for name, value in self.network.state_dict().items()}
        elif self._best and self.has_done(1):
            self.network.load_state_dict(self._best)
            errors["validation_rmse"] = best
        return errors

    @torch.no_grad()
    def _settle_norms(self, random: np.random.Generator) -> None:
        """Measure batch norm's statistics again, without dropout.

        Batch norm has learnt the spread of values under dropout, which predictions never have.
        """
        self.network.eval()
        norms = [norm for norm in self._norms if norm.weight.requires_grad]
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean over the batches
        for batch in self.batches(NORM_BATCHES, random) if norms else ():
            self.network(batch.prepared)
        self.network.eval()

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.network.state_dict(), self._best, self.learn.state_dict(), list(self.history))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from a checkpoint.

        Another number of workers takes another number of steps, so the run goes on from the same share.
        """
        self.network.load_state_dict(checkpoint.network)
        self.learn.load_state_dict(checkpoint.optimizer)
        self._best, self.history, last = checkpoint.best, list(checkpoint.history), checkpoint.history[-1]
        self.step = self.resumed_from = last["step"] * self.steps // last["steps"]
