"""Opening a model of format 1 or 2."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from rulray.core.stored import Record, from_record
from rulray.models.legacy.stack import Stack
from rulray.models.model import ModelDescription, TrainedModel
from rulray.models.pretrained.weights import PREFIX, network_of


def open_model(record: Record, version: int, weights: dict[str, Tensor]) -> TrainedModel:
    record = _name_inputs_and_objective(record) if version == 1 else record
    copied = {
        name.removeprefix(PREFIX): weights.pop(name) for name in list(weights) if name.startswith(PREFIX)
    }
    whole = from_record(Stack, record)
    network = whole.design.network(len(whole.scaler.columns.sensors), weights) if weights else None
    pretrained = network_of(copied) if copied else None

    def model(described: Record, parts: dict[str, TrainedModel]) -> TrainedModel:
        stack, training = from_record(Stack, described), described["training"]
        if parts:  # it answers for a part that was never seen running
            stack = replace(stack, examples=None, pretrained_weight=0.0)
        own = network if training.get("uses_network", not parts) else None
        stack = replace(stack, network=own, pretrained=pretrained, lifetimes=training.get("lifetimes"))
        stack = replace(stack, wear_at_failure=training["wear_at_failure"])
        return TrainedModel(**vars(from_record(ModelDescription, described)), predictor=stack, parts=parts)

    return model(record, {name: model(part, {}) for name, part in record.get("parts", {}).items()})


def _name_inputs_and_objective(record: Record) -> Record:
    old, training = record["design"], dict(record["training"])
    window = old["window"]
    features = {name: window[name] for name in ("positions", "pool", "age_scale", "smoothing")}
    groups = ["moved", "baseline", "share", "age"] if window["baseline"] else ["level"]
    design = {
        "model": old["model"],
        "shape": {name: old[name] for name in ("members", "channels", "kernel", "blocks", "dropout")},
        "features": {"groups": groups, "early": old["early"], **features},
        "objective": {"kind": "capped_bins", "cap": old["cap"], "bounded": old["model"] == "causal"},
    }
    training["fingerprints"] = training.pop("marks")
    calibration = record["calibration"] | {"kind": "tail_levels"}
    # Every model of format 1 has a cap, whether or not one was asked for.
    cap = old["cap"] * record["clock"]["step"] / record["clock"]["unit"]
    settings = record["settings"] | {"cap": record["settings"].get("cap") or round(cap, 9)}
    return record | {"settings": settings, "design": design, "calibration": calibration, "training": training}
