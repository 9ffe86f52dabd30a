"""The models that a folder held before, in `MODEL.earlier/N-ID`. Each is an ordinary saved model."""

from __future__ import annotations

import re

from rulray.core.commit import commit
from rulray.core.errors import RulrayError, some
from rulray.core.outputs import claim_folder
from rulray.core.storage import DRAFT, Location
from rulray.models import store

RESTORING = "restoring"  # holds the id of the model that is being put back, until that is done
_KEPT = r"(\d+)-([0-9a-f]{12})/"


def _shelf(folder: Location) -> Location:
    return Location(f"{folder}.earlier")


def claim(folder: Location) -> None:
    store.claim(folder)
    claim_folder(_shelf(folder), "the earlier models", rf"{_KEPT}[^/]+|{RESTORING}")


def earlier_models(folder: Location) -> list[tuple[int, str, Location]]:
    """Each one's number, id and folder, oldest first."""
    files = (file.location for file in _shelf(folder).files())
    found = ((re.fullmatch(_KEPT + store.DESCRIPTION, file.below(_shelf(folder))), file) for file in files)
    return sorted(
        ((int(name[1]), name[2], file.parent) for name, file in found if name), key=lambda kept: kept[:2]
    )


def keep(folder: Location, id_: str) -> Location:
    """Copy the folder's model, which has this id, to the end of its earlier ones."""
    kept = earlier_models(folder)
    if kept and kept[-1][1] == id_:
        return kept[-1][2]
    place = _shelf(folder) / f"{kept[-1][0] + 1 if kept else 1:03d}-{id_}"
    _copy(folder, place)
    return place


def forget_restoring(folder: Location) -> None:
    (_shelf(folder) / RESTORING).remove()


def restore(folder: Location, id_: str | None) -> dict[str, str | None]:
    """Put back the model that has this id, or else the latest earlier one. The one that it replaces is kept too."""
    claim(folder)
    try:
        current = store.load(folder).id
    except RulrayError:  # a damaged model is a reason to restore
        current = None
    note = _shelf(folder) / RESTORING
    begun = note.read_bytes().decode() if note.exists() else None
    id_ = id_ or begun
    kept = {
        name: place for _, name, place in reversed(earlier_models(folder)) if name != current or name == begun
    }
    if not kept:
        raise RulrayError(
            f"{folder} has no earlier model. `rulray retrain` keeps one each time it replaces it."
        )
    if id_ and id_ not in kept:
        raise RulrayError(f"{folder} has no earlier model {id_}. It has {some(kept, 10)}.")
    chosen = store.load(kept[id_ or next(iter(kept))]).id
    note.write_bytes(chosen.encode())
    replaced = keep(folder, current) if current and current != chosen else None
    _copy(kept[chosen], folder)
    forget_restoring(folder)
    return {"model": str(folder), "id": chosen, "replaced": current, "earlier": replaced and str(replaced)}  # type: ignore[dict-item]


def _copy(source: Location, target: Location) -> None:
    """Copy a saved model. Byte for byte: saving it again in a later format would change its id."""
    files = {
        f.location.name: f.location.read_bytes()
        for f in source.files()
        if not f.location.name.endswith(DRAFT)
    }
    with commit(target, "|".join([store.WEIGHTS, *store.SEARCH_FILES])) as pending:
        pending.publish(files, last=store.DESCRIPTION)
