"""The saved model: safetensors weights, and `model.json`, written last, which names them.

Neither can hold code.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from rulray.core.commit import commit
from rulray.core.errors import RulrayError
from rulray.core.outputs import claim_folder
from rulray.core.storage import Location
from rulray.core.stored import Format, Record, from_record, to_record
from rulray.models.ensemble import Ensemble
from rulray.models.model import ModelDescription, TrainedModel
from rulray.models.pretrained.weights import PREFIX, as_stored, network_of

DESCRIPTION = "model.json"
WEIGHTS = r"weights-[0-9a-f]{12}\.safetensors"
SEARCH_FILES = ("best.toml", "trials.parquet", "search.html")
FORMAT = Format("model", (dict, dict))  # earlier ones are not migrated: the package `legacy` answers for them


def claim(folder: Location) -> None:
    """Refuse a folder that holds anything but a model."""
    files = folder.files()
    described = folder / DESCRIPTION
    ours = any(file.location == described for file in files) and b'"rulray model"' in described.read_bytes()
    ours = ours or any(re.fullmatch(WEIGHTS, file.location.name) for file in files)
    claim_folder(folder, "a model", "|".join([WEIGHTS, *map(re.escape, (DESCRIPTION, *SEARCH_FILES) * ours)]))


def _identity(record: Record, weights: bytes) -> str:
    answers = {
        key: value for key, value in record.items() if key not in ("format", "version", "id", "training")
    }
    return hashlib.sha256(json.dumps(answers, sort_keys=True).encode() + weights).hexdigest()[:12]


def _contents(model: TrainedModel) -> tuple[Record, bytes]:
    tensors: dict[str, Tensor] = {}

    def described(one: TrainedModel, prefix: str) -> Record:
        ensemble = one.predictor
        assert isinstance(ensemble, Ensemble)
        own = ensemble.network.state_dict() if ensemble.network else {}
        tensors.update({prefix + name: value.cpu().clone().contiguous() for name, value in own.items()})
        shared = as_stored(ensemble.pretrained) if ensemble.pretrained else {}
        tensors.update({PREFIX + name: value for name, value in shared.items()})
        return to_record(one, ModelDescription) | {"ensemble": to_record(ensemble)}

    parts = {name: described(part, f"{index}/") for index, (name, part) in enumerate(model.parts.items())}
    record = described(model, "network/") | {"parts": parts}
    weights = safetensors.torch.save(tensors)
    return {"id": _identity(record, weights), **record}, weights


def _opened(record: Record, tensors: dict[str, Tensor]) -> TrainedModel:
    def under(prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)
        }

    pretrained = network_of(under(PREFIX)) if under(PREFIX) else None

    def model(described: Record, prefix: str) -> TrainedModel:
        ensemble, network = from_record(Ensemble, described["ensemble"]), None
        if under(prefix):
            with torch.random.fork_rng(
                devices=[]
            ):  # opening a model leaves the caller's random numbers alone
                network = ensemble.design.network().eval()
            network.load_state_dict(under(prefix))
        ensemble = replace(ensemble, network=network, pretrained=ensemble.references and pretrained)
        return TrainedModel(**vars(from_record(ModelDescription, described)), predictor=ensemble)

    parts = {name: model(part, f"{index}/") for index, (name, part) in enumerate(record["parts"].items())}
    return replace(model(record, "network/"), parts=parts)


def identified[AnyModel: TrainedModel](model: AnyModel) -> AnyModel:
    """The model with the id that saving it would give."""
    return replace(model, id=_contents(model)[0]["id"])


def save[AnyModel: TrainedModel](model: AnyModel, folder: Location) -> AnyModel:
    """Returns the model with its id. Until model.json is replaced, the folder opens as the earlier model."""
    claim(folder)
    files = dict(model.files)
    if DESCRIPTION not in files:  # one of an earlier format stays in it
        record, weights = _contents(model)
        model = replace(model, id=record["id"])
        files[f"weights-{model.id}.safetensors"] = weights
        files[DESCRIPTION] = json.dumps(FORMAT.stamp(record)).encode()
    with commit(folder, WEIGHTS) as pending:
        pending.publish(files, last=DESCRIPTION)
    return replace(model, location=str(folder))


def load(folder: Location) -> TrainedModel:
    file = folder / DESCRIPTION
    if not file.exists():
        raise RulrayError(
            f"{folder} holds no model ({DESCRIPTION} is missing). Check the path, or run `rulray train`."
        )
    stored = file.read_json()
    try:
        record, name = FORMAT.open(stored, file), f"weights-{stored['id']}.safetensors"
        if not re.fullmatch(WEIGHTS, name) or not (folder / name).exists():
            raise ValueError("its weights are missing")
        weights = (folder / name).read_bytes()
        if _identity(stored, weights) != stored["id"]:
            raise ValueError(f"{DESCRIPTION} or {name} has changed since it was saved")
        if stored["version"] == FORMAT.version:
            model = _opened(record, safetensors.torch.load(weights))
        else:
            from rulray.models.legacy.stored import open_model

            model = open_model(record, stored["version"], safetensors.torch.load(weights))
            model = replace(model, files={DESCRIPTION: json.dumps(stored).encode(), name: weights})
    except (KeyError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise RulrayError(
            f"The model at {folder} is damaged: {error}. Restore it from a copy, or train it again."
        ) from error
    return replace(model, id=stored["id"], location=str(folder))
