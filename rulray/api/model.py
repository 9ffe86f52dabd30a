"""A trained model as users hold it."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import pandas as pd
import torch

from rulray.core.errors import some
from rulray.core.storage import Location
from rulray.models import model, store
from rulray.pipelines.opening import Data, Day, Place, as_date
from rulray.scoring.frames import predict_frame
from rulray.scoring.latest import ScoringOptions


class Model(model.TrainedModel):
    """Get one from `rulray.train`, `tune`, `finetune` or `load_model`."""

    @classmethod
    def of(cls, trained: model.TrainedModel) -> Model:
        return cls(**{field.name: getattr(trained, field.name) for field in fields(trained)})

    def __repr__(self) -> str:
        reach = f", up to {self.cap:g} {self.clock.unit_name} ahead" if self.gives_rul else ""
        lines = {
            "trained": "on {units:,} units, with {failures:,} failures".format(**self.training),
            "sensors": "none" if self.columns.no_sensors else some(self.columns.sensors, 8),
            "settings": some(self.columns.settings, 8),
            "parts": some(self.columns.components, 8),
            "rests on": self.rests_on,
        }
        return "\n".join(
            [f"rulray model {self.id}{reach}", *(f"  {a:<9} {b}" for a, b in lines.items() if b)]
        )

    def save(self, path: Place) -> Model:
        """Write it to a folder, local or remote. An earlier model there is replaced whole or not at all."""
        return store.save(self, Location(path))

    def predict(
        self, frame: pd.DataFrame, *, every_reading: bool = False, horizon: float | None = None,
        events: pd.DataFrame | None = None, explain: bool = False, date: Day = None,
        units: Data | None = None, alarms: Data | None = None,
    ) -> pd.DataFrame:  # fmt: skip
        """The RUL table for a frame of readings: a row per unit, or with `every_reading` per reading.

        `events` has the columns unit, time and event. `horizon` adds the chance of failing within it, and
        `explain` each unit's health, onset and top sensors. The answer is as of `date`, or else as of the
        frame's end. `units` has facts about each unit, and `alarms` the columns unit, time and code.
        It needs no Ray; `rulray.score` reads large fleets.
        """
        return predict_frame(
            self, frame, every_reading, ScoringOptions(horizon, explain), events, as_date(date), units, alarms
        )


def load_model(path: Place | Model) -> Model:
    """Open a saved model from a folder, local or remote. Needs no cluster.

    >>> print(rulray.load_model(model.save("model").location))
    rulray model ... cycles ahead
      trained   on ... units, ...
    """
    return path if isinstance(path, Model) else Model.of(store.load(Location(path)))


@contextlib.contextmanager
def own_random_state() -> Iterator[None]:
    """Restore the random generators after the block.

    Training seeds the global generators, and Ray draws from them. The caller's numbers must not change.
    """
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
