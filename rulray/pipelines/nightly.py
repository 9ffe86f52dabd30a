"""Scoring that reads only new files, beside a state kept in `TABLE/_state`."""

from __future__ import annotations

import datetime as dt
import math
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from safetensors import SafetensorError

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.engine.cluster import ON_RAY_FROM, connect
from rulray.engine.data import Read, map_buckets
from rulray.engine.resources import available, require_shared
from rulray.features.peers import Panel
from rulray.fleet.clock import Night
from rulray.fleet.cutting import Cutter
from rulray.fleet.pieces import Piece, Reader
from rulray.fleet.rows import stable_hash
from rulray.fleet.source import Fleet
from rulray.pipelines.lives import check_found
from rulray.pipelines.publishing import publish
from rulray.pipelines.score import Scorer, conclude, for_scoring, last_night, panels_of, score
from rulray.scoring.latest import Scored, score_latest
from rulray.scoring.night import SETTLE_AFTER, BucketNight, Unsettled
from rulray.scoring.recent import Recent
from rulray.scoring.settled import Settled
from rulray.scoring.state_record import StateFiles, StateRecord

STATE_WORK = 0.25  # the work of a byte of state, as a share of that of a byte of new files


class StateError(RulrayError):
    """The state cannot be read. It is only a shortcut, so the night starts again without it."""


@dataclass(frozen=True)
class BucketResult:
    bucket: int
    lost: list[str]  # units whose answer needs their whole history; the bucket must then be done again
    scored: list[Scored] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    files: tuple[StateFiles, ...] = ()


@dataclass(frozen=True)
class BucketStep:
    """Each bucket's old state and new rows give its scores and its new state."""

    scorer: Scorer
    cutter: Cutter
    folder: Location
    kept: StateRecord
    generation: str | None  # the folder for the new state; None leaves the state alone
    buckets: int
    slack: float
    reread: tuple[str, ...] = ()  # units whose rows are their whole history
    redo: frozenset[int] | None = None  # the buckets that hold those units; the others are done already

    def __call__(self, bucket: int, new: pa.Table) -> list[BucketResult]:
        """Each part of a machine keeps its own state, since its life has its own start."""
        if self.redo is not None and bucket not in self.redo:
            return []
        scored, files = list[Scored](), list[StateFiles]()
        nights = [self._night(bucket, part, cutter, new) for part, cutter in enumerate(self.cutter.each_part)]
        if lost := sorted({unit for night in nights for unit in night.lost()}):
            return [BucketResult(bucket, lost)]
        while nights:
            night, old = nights.pop(0), self.kept.files_of(bucket, self.buckets, len(files))
            # Files that several buckets share would be read by each of them, night after night.
            divided = any(own.settled for own in old) and self.buckets > len(self.kept.buckets)
            progress, settled = night.advanced(math.ceil(self.slack), divided)
            if batches := score_latest(night.model, progress.lives, self.scorer.options, progress.start):
                since = night.resumed
                scored.append(self.scorer.with_shares(Scored.join(batches), since.lives, since.start.state))
            files.append(self._keep(f"{bucket}-{len(files)}", old, night, progress, settled))
        return [
            BucketResult(bucket, [], scored and [Scored.join(scored)], night.rows.column_names, tuple(files))
        ]

    def _night(self, bucket: int, part: int, cutter: Cutter, new: pa.Table) -> BucketNight:
        files, settled = self.kept.files_of(bucket, self.buckets, part), []
        try:
            stored = ([(self.folder / path).read_buffer() for path in own.recent] for own in files)
            recent = Recent.join([Recent.from_bytes(*contents) for contents in stored])
            for path in (path for own in files for path in own.settled):
                settled.append(Settled.from_bytes((self.folder / path).read_buffer()))
        except (RulrayError, pa.ArrowException, KeyError, TypeError, OSError) as error:
            raise StateError(f"{self.folder} cannot be read") from error
        dropped = list(self.reread)
        if self.buckets > len(self.kept.buckets):
            units = pc.unique(recent.rows["unit"]).to_pylist()
            dropped += [unit for unit in units if stable_hash(unit) % self.buckets != bucket]
        assert cutter.night
        earlier = Night(dt.date.fromisoformat(self.kept.date), cutter.night.timezone) if files else None
        model = self.scorer.placed.of_part(cutter.component)
        return BucketNight(
            recent.without(dropped) if dropped else recent, settled, new, cutter, model, earlier
        )

    def _keep(
        self, name: str, old: list[StateFiles], night: BucketNight, progress: Unsettled, settled: bool
    ) -> StateFiles:
        if not self.generation:
            return StateFiles((), ())
        name, settled_files = f"{self.generation}/{name}", tuple(path for own in old for path in own.settled)
        same_units = self.buckets == len(self.kept.buckets) and not self.reread
        only_adds = same_units and not settled and len(night.new) <= len(night.recent.rows)
        earlier = old[0].recent if only_adds and len(old[0].recent) <= SETTLE_AFTER else ()
        recent = Recent(night.new if earlier else night.rows_since(progress.anchor), night.anchors(progress))
        (self.folder / f"{name}.recent").write_bytes(recent.to_bytes(), durable=False)
        if settled:
            settled_files = (f"{name}.settled",)
            content = progress.start.take(np.isfinite(progress.anchor)).to_bytes()
            (self.folder / settled_files[0]).write_bytes(content, durable=False)
        return StateFiles((*earlier, f"{name}.recent"), settled_files)


def nightly(scorer: Scorer, fleet: Fleet, table: Location) -> tuple[pa.Table, dict[str, Any]]:
    """Publishes the same rows as `score`. Returns them with the record of the run."""
    fleet = for_scoring(scorer.model, fleet)
    assert fleet.night
    began, folder, model = time.monotonic(), table / "_state", scorer.model
    require_shared(reads=[file.location for file in fleet.files[:1]], writes=[table])
    if model.predictor.tracker is None:
        with connect(needed=fleet.work >= ON_RAY_FROM):
            rows, record, _ = score(scorer, fleet)
        record["inputs"] |= {"new_files": len(fleet.files), "new_bytes": fleet.size, "units_reread": 0}
        record["inputs"]["rebuilt"] = "a model of an earlier format keeps no state"
        return rows, publish(table, fleet.night.date, rows, record, scorer.options.threshold, fleet)
    scorer = replace(scorer, last_night=last_night(table, fleet.night.date, model, scorer.options))
    kept, now = StateRecord.read(folder), StateRecord.of(model.id, fleet)
    reason = kept.obstacle(now) if kept else "there was no state"
    # A backfill leaves the state of later nights alone.
    generation = None if kept and kept.date > now.date else secrets.token_hex(6)
    nothing = replace(now, files={})
    try:
        run = _Run(scorer, fleet, folder, kept if kept and not reason else nothing, generation)
        scored = Scored.gather(run.parts())
    except StateError as error:
        reason, run = str(error), _Run(scorer, fleet, folder, nothing, secrets.token_hex(6))
        scored = Scored.gather(run.parts())
    inputs = {"new_files": len(run.new.files), "new_bytes": run.new.size, "units_reread": len(run.lost)}
    rows, record, shares = conclude(scorer, fleet, scored, began, inputs | {"rebuilt": reason})
    record = publish(table, fleet.night.date, rows, record, scorer.options.threshold, fleet, shares)
    if run.generation:
        buckets = tuple(run.files[bucket] for bucket in range(len(run.files)))
        replace(now, buckets=buckets, slack=run.slack, panel=run.panel).write(folder, kept)
    return rows, record


class _Run:
    """A pass over the buckets, and a second one over those in which a unit's history must be searched."""

    def __init__(
        self, scorer: Scorer, fleet: Fleet, folder: Location, kept: StateRecord, generation: str | None
    ) -> None:
        self.scorer, self.fleet, self.folder = scorer, fleet, folder
        self.kept, self.generation = kept, generation
        self.new, self.old = (
            replace(fleet, files=[file for file in fleet.files if (str(file.location) in kept.files) == seen])
            for seen in (False, True)
        )
        self.files: dict[int, tuple[StateFiles, ...]] = {}
        self.columns: set[str] = set()
        self.lost: dict[str, int] = {}  # each unit's bucket
        self.units, self.panel = 0, ""

    @property
    def slack(self) -> float:
        return self.kept.next_slack(self.scorer.model.clock, bool(self.lost))

    def parts(self) -> Iterator[Scored]:
        model, kept = self.scorer.model, replace(self.kept, files={})
        reader = self.fleet.reader(model.columns, model.clock)
        reads: list[Read] = [partial(reader.read, batch) for batch in self.new.batches]
        with connect(needed=self.new.work + STATE_WORK * kept.size >= ON_RAY_FROM):
            cutter = self._with_levels().cutter(model.columns, model.clock)
            buckets = kept.buckets_for(max(len(reads), available("CPU")))
            step = BucketStep(self.scorer, cutter, self.folder, kept, self.generation, buckets, self.slack)
            yield from self._pass(step, reads)
            if lost := tuple(self.lost):
                histories: list[Read] = [partial(_rows_of, lost, reader, batch) for batch in self.old.batches]
                step = replace(step, reread=lost, redo=frozenset(self.lost.values()), slack=self.slack)
                with connect(needed=self.fleet.work >= ON_RAY_FROM):
                    yield from self._pass(step, histories + reads)
        assert len(self.files) == buckets
        check_found(self.fleet, model.columns, self.columns, self.units > 0)

    def _with_levels(self) -> Fleet:
        model = self.scorer.model
        if not model.compares_units:
            return self.fleet
        try:
            panels = (
                [Panel.from_bytes((self.folder / self.kept.panel).read_bytes())] if self.kept.panel else []
            )
        except (RulrayError, SafetensorError) as error:
            raise StateError(f"{self.folder} cannot be read") from error
        if not (panels := panels + panels_of(model, self.new)):
            return self.fleet
        panel = Panel.join(panels)
        if self.generation:
            self.panel = f"{self.generation}/panel"
            (self.folder / self.panel).write_bytes(panel.to_bytes(), durable=False)
        return replace(self.fleet, levels=panel.levels())

    def _pass(self, step: BucketStep, reads: list[Read]) -> Iterator[Scored]:
        for done in map_buckets(reads, step, step.buckets, self.scorer.gpus):
            for outcome in done:
                self.lost |= dict.fromkeys(outcome.lost, outcome.bucket)
                self.files |= {} if outcome.lost else {outcome.bucket: outcome.files}
                self.columns.update(outcome.columns)
                self.units += sum(len(part.rows) for part in outcome.scored)
                yield from outcome.scored


def _rows_of(units: tuple[str, ...], reader: Reader, pieces: list[Piece]) -> pa.Table:
    rows = reader.read(pieces)
    return rows.filter(pc.is_in(rows["unit"], pa.array(units, pa.string())))
