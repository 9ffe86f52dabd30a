"""A first look at a fleet, for a model that compares each unit with the rest."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from rulray.engine.data import map_rows
from rulray.features.peers import Panel
from rulray.fleet.source import Fleet
from rulray.models.model import TrainedModel


def panels_of(model: TrainedModel, fleet: Fleet) -> list[Panel]:
    """Of each batch of files."""
    assert model.predictor.tracker
    read = fleet.reader(model.columns, model.clock).read
    return list(map_rows([partial(read, batch) for batch in fleet.batches], model.predictor.tracker.panel))


def with_levels(model: TrainedModel, fleet: Fleet) -> Fleet:
    if not model.compares_units or fleet.levels is not None or not (panels := panels_of(model, fleet)):
        return fleet
    return replace(fleet, levels=Panel.join(panels).levels())
