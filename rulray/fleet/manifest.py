"""The stored fleet: Parquet parts that hold whole units, and `_fleet.json`, written last, that lists them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from rulray.core.commit import COMMIT_FILES
from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.core.stored import Format, from_record, to_record
from rulray.fleet.clock import Clock
from rulray.fleet.failures import Limit
from rulray.fleet.rows import Columns
from rulray.readers.layout import Layout

FORMAT = Format("fleet")
MANIFEST = "_fleet.json"
PART = r"part-[0-9a-f]{12}-\d{5,}\.parquet"
RECORDS = r"_(events|units|alarms)-[0-9a-f]{12}\.parquet"
FLEET_FILES = rf"_fleet\.json|{RECORDS}|{PART}|{COMMIT_FILES}"


@dataclass(frozen=True)
class Manifest:
    columns: Columns
    clock: Clock
    layout: Layout  # of the imported files, so that files like them can be scored directly
    parts: tuple[str, ...]
    events: str | None  # a Parquet file of unit, time, failed
    run_to_failure: bool
    trusted: tuple[str, ...]  # sensors that the user named, kept even if they look like the answer
    summary: dict[str, Any]
    limits: tuple[Limit, ...] = ()
    markers: tuple[
        tuple[str, float, str, int], ...
    ] = ()  # column, value, unit and count of those read as missing
    units: str | None = None  # a Parquet file of facts about each unit
    alarms: str | None = None  # and one of unit, time, code

    def to_bytes(self) -> bytes:
        return json.dumps(FORMAT.stamp(to_record(self)), indent=1).encode()

    @classmethod
    def load(cls, fleet: Location) -> Manifest | None:
        file = fleet / MANIFEST
        if not file.exists():
            return None
        try:
            return from_record(cls, FORMAT.open(file.read_json(), file))
        except (KeyError, TypeError, ValueError) as error:
            raise RulrayError(f"{file} is damaged ({error}). Import the fleet again.") from error
