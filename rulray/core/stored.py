"""Stored records: dataclasses to JSON values and back, and migrations from earlier formats."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from rulray.core.errors import RulrayError

Record = dict[str, Any]
Array = Annotated[
    np.ndarray,
    PlainValidator(lambda stored: np.array(stored["values"], float).reshape(stored["shape"])),
    PlainSerializer(lambda array: {"shape": array.shape, "values": array.ravel().tolist()}),
]
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def to_record(value: Any, kind: type | None = None) -> Record:
    """The fields of `value`, or those that it has from its base class `kind`."""
    fields = _adapter(kind or type(value)).dump_python(value, warnings=False)
    return dict(json.loads(json.dumps(fields, default=lambda number: number.tolist())))


def from_record[T](kind: type[T], record: Any) -> T:
    """Raises KeyError, TypeError or ValueError if `record` does not describe a `kind`."""
    value: T = _adapter(kind).validate_python(record)
    return value


@dataclass(frozen=True)
class Format:
    """A kind of stored record. Migration n turns a record of version n + 1 into one of the next version."""

    what: str
    migrations: tuple[Callable[[Record], Record], ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def stamp(self, record: Record) -> Record:
        return {"format": f"rulray {self.what}", "version": self.version, **record}

    def open(self, record: Any, where: object) -> Record:
        """The record in the current format, without its `format` and `version` keys."""
        version = record.get("version") if isinstance(record, dict) else None
        if not isinstance(version, int) or version < 1 or record.get("format") != f"rulray {self.what}":
            raise RulrayError(
                f"{where} does not describe a rulray {self.what}. Check the path, or make it again."
            )
        if version > self.version:
            raise RulrayError(
                f"{where} has {self.what} format {version}, and this rulray reads formats up to {self.version}. "
                "Upgrade rulray."
            )
        opened = {key: value for key, value in record.items() if key not in ("format", "version")}
        for migrate in self.migrations[version - 1 :]:
            opened = migrate(opened)
        return opened
