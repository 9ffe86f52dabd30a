"""Training a trial up to its next rung, and with it those of its family that are likely to get as far.

Each result is kept in a file, where the trial finds it when its own turn comes, or after its worker was lost.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rulray.core.storage import Location, MissingError
from rulray.training.checkpoints import Checkpoint
from rulray.training.loop import Training
from rulray.training.pack import run_packed
from rulray.training.task import Task
from rulray.training.trials import RUNGS

MakeTask = Callable[[dict[str, Any]], Task]


def error_of(history: list[dict[str, Any]]) -> float:
    """Infinite for a training that diverged."""
    return float(history[-1].get("validation_rmse", np.inf))


@dataclass(frozen=True)
class Rungs:
    make_task: MakeTask
    device: str
    folder: Location
    reduction: int

    def reach(
        self, rung: int, family: dict[int, dict[str, Any]], rivals: list[float]
    ) -> dict[int, Checkpoint]:
        """`family` has the settings of the trial, and then of those yet to run, by number. `rivals` are other
        families' errors at the rung before. Returns the trial's result, and those of any that trained with it."""
        number = next(iter(family))
        if done := self._stored(number, rung):
            return {number: done}
        before = {each: self._stored(each, rung - 1) if rung else None for each in family}
        if rung:
            errors = {each: error_of(of.history) for each, of in before.items() if of}
            bar = np.quantile([*rivals, *errors.values()], 1 / self.reduction, method="lower")
            before = {each: before[each] for each in errors if each == number or errors[each] <= bar}
        trainings = {}
        for each, checkpoint in before.items():
            if each == number or not self._file(each, rung).exists():
                trainings[each] = Training(self.make_task(family[each]), self.device)
                if checkpoint:
                    trainings[each].restore(checkpoint)
        run_packed(list(trainings.values()), RUNGS[rung])
        reached = {each: training.checkpoint() for each, training in trainings.items()}
        for each, checkpoint in reached.items():
            self._file(each, rung).write_bytes(checkpoint.to_bytes(), durable=False)
        return reached

    def _file(self, number: int, rung: int) -> Location:
        return self.folder / f"{number}-{rung}.safetensors"

    def _stored(self, number: int, rung: int) -> Checkpoint | None:
        try:
            return Checkpoint.from_bytes(self._file(number, rung).read_bytes())
        except MissingError:
            return None
