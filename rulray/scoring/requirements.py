"""Whether the facts, alarms and work orders at hand are what a model needs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rulray.core.errors import RulrayError, some
from rulray.fleet.events import components_in, part_keys
from rulray.fleet.failures import Limit
from rulray.fleet.records import Records
from rulray.models.model import TrainedModel
from rulray.readers.bearings import SHAFT
from rulray.readers.sheet import find
from rulray.readers.vibration import FAULTS


def require_records(model: TrainedModel, units: pa.Table | None, alarms: pa.Table | None) -> None:
    """Refuse facts or alarms that lack what the model was trained on.

    Without its alarms every unit would seem quiet. Without its facts a unit is only less well known.
    """
    covariates = model.predictor.covariates
    if covariates.alarms and alarms is None:
        raise RulrayError(
            "The model was trained with alarms, and needs them to answer. Give --alarms FILE, or alarms= in Python; "
            "if none was raised, a file with only the header unit,time,code."
        )
    varying = [name for name in (*FAULTS, SHAFT) if model.layout.settled.get(name) == "nan"]
    if varying and units is None and set(FAULTS) & set(model.layout.settled):
        raise RulrayError(
            "The model follows each bearing's fault lines, which differ between units. Give --units."
        )
    names = [] if units is None else units.column_names
    if names and (missing := [fact.name for fact in covariates.facts if not find(names, fact.name)]):
        raise RulrayError(
            f"--units has no column {some(missing)}, which the model was trained on. Add it, empty where not known."
        )


def remarks_on_records(
    model: TrainedModel, records: Records, events: pa.Table | None, rows: pa.Table
) -> list[str]:
    """What the user should hear about the units of a RUL table's `rows`."""
    covariates, remarks = model.predictor.covariates, []
    named = rows["unit"] if covariates.facts or records.alarms else rows["unit"][:0]
    units = named.unique().to_numpy(zero_copy_only=False)
    wanted = [fact.name for fact in covariates.facts] + ["age_at_start"] * covariates.has_ages
    if records.facts is None and wanted:
        remarks.append(
            f"The model uses {some(wanted)}, and no --units was given, so every unit is scored as if that were unknown."
        )
    for fact in covariates.facts if records.facts is not None else ():
        if len(unknown := units[np.isnan(fact.values(records.facts, units))]):
            remarks.append(
                f"The {fact.name} of {some(unknown)} is missing or new to the model, and counts as unknown."
            )
    if records.alarms and len(records.alarms.units) and not records.alarms.units.isin(units).any():
        remarks.append(
            f"--alarms names none of these units, only {some(records.alarms.units)}. Check that they are spelt alike."
        )
    ordered = components_in(events, "events") if model.parts else ()
    if ordered and (
        new := np.array(ordered)[~part_keys(ordered).isin(part_keys(model.columns.components))].tolist()
    ):
        remarks.append(
            f"Work orders for {some(new)} renew nothing: the model knows only {some(model.columns.components)}."
        )
    return remarks


def ongoing_limits(model: TrainedModel, own: tuple[Limit, ...] = ()) -> tuple[Limit, ...]:
    """The limits that cut lives in scoring: the model's, or else a fleet's `own`."""
    return tuple(replace(limit, ongoing=True) for limit in model.limits) or own
