"""`TABLE/_state/state.json`: the files of the nightly state, what it was made from, and whether it is still of use."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.core.stored import from_record, to_record
from rulray.features.kernel import RECENT
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.source import Fleet

VERSION = 8
RECORD = "state.json"
ORPHAN_SECONDS = 86_400  # a file that no run has claimed by then belongs to a killed one
BUCKET_BYTES = 40 << 20  # of state, for one task
LATE_DAYS = 3  # by which rows and work orders may at first be late, without a search of the whole history
SLACK_GROWS, SLACK_FADES = 4, 0.98  # after a night that needed such a search, and after any other


@dataclass(frozen=True)
class StateFiles:
    """The state's files for one bucket of units, or for one part of them. Paths are from the state's folder."""

    recent: tuple[str, ...]  # oldest first; each after the first holds the rows that a night added
    settled: tuple[str, ...]


@dataclass(frozen=True)
class StateRecord:
    version: int
    model: str
    reading: str  # the source and how it is read
    date: str  # the last day whose rows it has seen
    files: dict[str, str]  # URL to version
    buckets: tuple[tuple[StateFiles, ...], ...] = ()  # by bucket, whose number is a power of two, and by part
    size: int = 0  # bytes
    slack: float = 0.0  # readings that stay raw
    panel: str = ""  # the file of the units that stand for the fleet, if the model compares with it

    @classmethod
    def of(cls, model: str, fleet: Fleet) -> StateRecord:
        assert fleet.night
        reading = f"{Location(fleet.name)} {fleet.layout}" + ("" if fleet.units is None else " with units")
        files = {str(file.location): file.version for file in fleet.files}
        return cls(VERSION, model, reading, str(fleet.night.last_seen.date), files)

    @classmethod
    def read(cls, folder: Location) -> StateRecord | None:
        with contextlib.suppress(RulrayError, ValueError):
            return from_record(cls, (folder / RECORD).read_json())
        return None

    def obstacle(self, now: StateRecord) -> str | None:
        """Why this state is of no use for the night `now`."""
        if (self.version, self.reading) != (now.version, now.reading):
            return "the source or its layout changed"
        if self.model != now.model:
            return "the model changed"
        if self.date > now.date:
            return "this night is earlier than the state"
        changed = next((url for url, version in self.files.items() if now.files.get(url) != version), None)
        return changed and f"{changed} {'changed' if changed in now.files else 'is gone'}"

    def buckets_for(self, tasks: int) -> int:
        """The number of buckets: enough for so many tasks and for the state's size.

        A change costs a night more, so it is put off.
        """
        needed = 2 ** math.ceil(math.log2(max(tasks, self.size / BUCKET_BYTES, 1)))
        return len(self.buckets) if needed <= len(self.buckets) <= 2 * needed else needed

    def files_of(self, bucket: int, buckets: int, part: int) -> list[StateFiles]:
        """The files that hold the units of one of so many `buckets`; if there are more than before, others too."""
        fewer = min(buckets, len(self.buckets))
        return [files[part] for files in self.buckets[bucket % fewer :: fewer]] if fewer else []

    def next_slack(self, clock: Clock, searched: bool) -> float:
        """How many readings of each life to keep raw.

        A plant whose rows or work orders come late gets a longer raw stretch, for as long as they do.
        """
        least = max(RECENT, LATE_DAYS * DAY / clock.step * clock.has_dates)
        slack = max(least, self.slack * SLACK_FADES)
        return min(slack * SLACK_GROWS if searched else slack, max(least, 1e4))

    @property
    def paths(self) -> set[str]:
        owns = (own for bucket in self.buckets for own in bucket)
        return {path for own in owns for path in (*own.recent, *own.settled)} | ({self.panel} - {""})

    def write(self, folder: Location, replaced: StateRecord | None) -> None:
        """Write this record, and remove the files that only the replaced one had.

        Others may belong to a run that is still going.
        """
        files, ours = {file.location.below(folder): file for file in folder.files()}, self.paths
        size = sum(file.size for path, file in files.items() if path in ours)
        (folder / RECORD).write_json(to_record(self) | {"size": size})
        old, theirs = time.time() - ORPHAN_SECONDS, replaced.paths if replaced else ()
        kept = {
            path
            for path, file in files.items()
            if path in ours or (path not in theirs and file.modified >= old)
        }
        folders = {path.partition("/")[0] for path in kept}
        spent = files.keys() - kept - {RECORD}
        for path in {path if (top := path.partition("/")[0]) in folders else top for path in spent}:
            (folder / path).remove()
