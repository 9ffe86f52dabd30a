"""Sensor logs to a stored fleet."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rulray.core.commit import commit
from rulray.core.errors import RulrayError, some
from rulray.core.outputs import claim_folder
from rulray.core.storage import Location
from rulray.engine.resources import require_shared
from rulray.engine.tasks import run_each
from rulray.features.screening import screen
from rulray.features.survey import Survey
from rulray.fleet.clock import Clock, Night
from rulray.fleet.events import OtherClockError, components_in
from rulray.fleet.failures import Limit, first_readings
from rulray.fleet.habits import clock_of, with_lives
from rulray.fleet.inventory import Inventory
from rulray.fleet.lives import Lives
from rulray.fleet.manifest import FLEET_FILES, MANIFEST, PART, RECORDS, Manifest
from rulray.fleet.parts import PartWriter, WrittenFile
from rulray.fleet.records import check_units
from rulray.fleet.rows import IN_SERVICE, Columns
from rulray.fleet.slips import FALL
from rulray.fleet.source import Fleet
from rulray.pipelines.lives import map_lives, map_units, survey_fleet
from rulray.pipelines.reducing import reduced
from rulray.readers import cmapss
from rulray.readers.events import events_shown
from rulray.readers.layout import NONE, Layout, listed, settle
from rulray.readers.sheet import find
from rulray.readers.unlabelled import RepeatedTimeError

LATE_FAILURE = 2.5  # steps after the last reading


@dataclass(frozen=True)
class ImportOptions:
    """What the user said about the fleet, beyond the layout of its files."""

    settings: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    running: str | None = None
    run_to_failure: bool = False
    resample: str | None = None
    rul_unit: str | None = None
    always_running: bool = False
    limit: tuple[str, ...] = ()  # each `SENSOR=VALUE`
    meter: str | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> ImportOptions:
        """The choices among the `options`, from which they are removed."""
        given = {field: options.pop(field.name, None) for field in fields(cls)}
        own: dict[str, Any] = {
            f.name: names_in(x) if f.default == () else x for f, x in given.items() if x is not None
        }
        return cls(**own)


BY_ORDERS = ImportOptions(sensors=(IN_SERVICE,), rul_unit="days", always_running=True)


def names_in(names: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(listed(names) if isinstance(names, str) else filter(None, map(str.strip, names)))


def import_fleet(source: Fleet, fleet: Location, choices: ImportOptions) -> dict[str, Any]:
    """Returns what was understood. Until its manifest is written, the folder opens as the earlier fleet.

    A counter that was given as the time is the meter, if the work orders have dates or it sometimes stands still.
    """
    try:
        return _import(source, fleet, choices)
    except (RepeatedTimeError, OtherClockError) as error:
        if not source.layout.time or choices.meter or source.manifest:
            raise
        dated = replace(source, layout=replace(source.layout, time="date"))
        with contextlib.suppress(RulrayError):
            summary = _import(dated, fleet, replace(choices, meter=source.layout.time))
            summary["notes"].insert(
                0, f"date orders the rows, and {source.layout.time} is taken as the --meter"
            )
            return summary
        raise error


def _import(source: Fleet, fleet: Location, choices: ImportOptions) -> dict[str, Any]:
    claim_folder(fleet, "a fleet", FLEET_FILES)
    if any(file.location.url.startswith(fleet.url + "/") for file in source.files):
        raise RulrayError(f"{fleet} is also the source of this import. Choose another location.")
    _check_endings(source, choices)
    limits = [Limit.parse(text) for text in choices.limit]
    require_shared(reads=[source.files[0].location], writes=[fleet])
    with reduced(source, fleet) as (plain, notes):
        return _store(plain, fleet, choices, limits, notes)


def _store(
    source: Fleet, fleet: Location, choices: ImportOptions, limits: list[Limit], notes: list[str]
) -> dict[str, Any]:
    inventory = _take_inventory(source)
    kind, texts = inventory.kind(source.name), inventory.text_columns
    shown = {} if source.events is None else events_shown(source.events)
    earlier = {name: value for name, value in source.layout.settled.items() if name != "joined"}
    layout = replace(source.layout, settled=settle(earlier, inventory.settled) | shown)
    flag = _failure_column(layout, inventory, choices)
    guessed = flag is not None and layout.failure_column is None
    flags_end_lives = not guessed or not (choices.run_to_failure or limits or source.events is not None)
    settings = choices.settings or (cmapss.SETTINGS if layout.format == "cmapss" else ())
    ignore = (*choices.ignore, *([flag] if flag else []))
    columns, left_out = inventory.roles(
        settings, choices.sensors, ignore, choices.running, choices.meter, listed(layout.curve)
    )
    columns = replace(columns, components=components_in(source.events, source.events_name))
    left_out |= {flag: "marks failures"} if flag else {}
    limits = [replace(limit, sensor=_limited(limit, inventory, columns)) for limit in limits]
    if columns.meter and kind == "number":
        raise RulrayError("--meter needs dates as the time. Name their column with --time.")
    if columns.running and inventory.numbers[columns.running.casefold()] < max(inventory.numbers.values()):
        texts = tuple(dict.fromkeys((*texts, columns.running)))  # some of its cells may be words
    numbers = tuple(name for name in inventory.spelling.values() if name not in texts)
    orders = source.cutter(columns, Clock(kind)).events
    with commit(fleet, f"{PART}|{RECORDS}") as pending:
        flagging = replace(layout, failure_column=flag)
        writer = PartWriter(
            source.name,
            flagging,
            kind,
            columns,
            numbers,
            texts,
            orders,
            pending.draft,
            pending.tag,
            flags_end_lives,
        )
        parts = list(map_units(source, writer.read, writer.write))
        if flag and guessed:
            _check_guess(flag, parts, choices.run_to_failure, flags_end_lives)
        layout = flagging if flags_end_lives else layout
        clock = clock_of(parts, kind, columns, choices.resample, choices.rul_unit, choices.always_running)
        beside = {name: getattr(source, name) for name in ("events", "units", "alarms")}
        files = {name: f"_{name}-{pending.tag}.parquet" for name in beside if beside[name] is not None}
        trusted = inventory.named(choices.sensors, "--sensors")
        names = tuple(part.name for part in parts)
        manifest = Manifest(
            columns, clock, layout, names, files.get("events"), choices.run_to_failure, trusted, {}
        )
        manifest = replace(manifest, units=files.get("units"), alarms=files.get("alarms"))
        stored = [file for file in pending.draft.files() if file.location.name in names]
        drafted = replace(
            source, files=stored, manifest=manifest, days={}, run_to_failure=choices.run_to_failure
        )
        drafted = replace(drafted, limits=_directed(drafted, limits, columns, clock))
        surveyed = survey_fleet(drafted, columns, clock)
        clock = with_lives(clock, surveyed.lives)
        drafted = replace(drafted, manifest=(manifest := replace(manifest, clock=clock)))
        lives = surveyed.lives
        brief = lives.renewed & lives.failed & (lives.span * clock.step <= clock.repeat_within)
        if brief.any() or (lives.entry > (clock.oldest or np.inf)).any():
            surveyed = survey_fleet(drafted, columns, clock)
        summary = _summarise(drafted, surveyed, parts, left_out)
        if states := sorted(inventory.states - {flag}):
            summary["notes"].append(
                f"if {states[0]} says when a unit failed, give --failure-column {states[0]}"
            )
        idle = sum(
            int(part.counts[part.gaps > (clock.idle_after or np.inf) * clock.step].sum()) for part in parts
        )
        if outages := sum(
            int(p.counts[p.gaps > (clock.outage_after or np.inf) * clock.step].sum()) for p in parts
        ):
            summary["notes"].append(
                f"{outages:,} unusually long gaps count as the logger's outages, in which units ran on"
            )
        if idle := idle - outages:
            summary["notes"].append(
                f"{idle:,} gaps of over {clock.idle_after:g} steps count as idle (--always-running counts them as use)"
            )
        summary["notes"] += notes if layout.arrays else inventory.remarks()
        for name, file in files.items():
            content = pa.BufferOutputStream()
            pq.write_table(beside[name], content)
            (pending.draft / file).write_bytes(content.getvalue())
        markers = tuple((*marker, count) for marker, count in inventory.markers.items())
        manifest = replace(manifest, summary=summary, limits=drafted.limits, markers=markers)
        pending.publish({MANIFEST: manifest.to_bytes()})
    return summary


def _check_endings(source: Fleet, choices: ImportOptions) -> None:
    others = {
        "--events": source.events is not None,
        "--failure-column": source.layout.failure_column not in (None, NONE),
        "--limit": choices.limit,
    }
    if choices.run_to_failure and (flag := next((flag for flag, given in others.items() if given), None)):
        raise RulrayError(f"--run-to-failure and {flag} both say how lives ended. Give one of them.")


def _take_inventory(source: Fleet) -> Inventory:
    """What all the files hold.

    Files whose dates or numbers read two ways are read last, in the way that the others showed.
    """
    inventory = Inventory()
    for part in run_each(partial(Inventory.take, source.layout), source.batches):
        inventory.add(part)
    if unsettled := set(inventory.unsettled):
        batches = [[piece for piece in batch if piece in unsettled] for batch in source.batches]
        take = partial(Inventory.take, source.layout.having_seen(inventory.settled), last=True)
        for part in run_each(take, [batch for batch in batches if batch]):
            inventory.add(part)
    inventory.check_file_names()
    return inventory


def _failure_column(layout: Layout, inventory: Inventory, choices: ImportOptions) -> str | None:
    if layout.failure_column == NONE:
        return None
    if layout.failure_column:
        return find(inventory.spelling.values(), layout.failure_column)
    return inventory.failure_column(
        (*choices.settings, *choices.sensors, *choices.ignore, choices.running or "")
    )


def _check_guess(flag: str, parts: list[WrittenFile], run_to_failure: bool, used: bool) -> None:
    """Refuse a failure column that was guessed wrongly.

    A column that only its name made the failure column must agree with the rest.
    """
    rows, runs, at_ends = np.sum([part.flags for part in parts], axis=0)
    units = sum(len(part.units) for part in parts)
    if run_to_failure and at_ends < units:
        raise RulrayError(
            f"--run-to-failure says that all {units:,} units failed at their last reading, but the column {flag} "
            f"says so of {at_ends:,}. Give --failure-column {flag} instead, or --ignore {flag} if it means "
            "something else."
        )
    if used and rows > runs:
        raise RulrayError(
            f"The column {flag} is 1 for several readings in a row. If a unit has failed at the first of them, "
            f"give --failure-column {flag}. If it means something else, such as a failure to come, "
            f"give --ignore {flag}."
        )


def _limited(limit: Limit, inventory: Inventory, columns: Columns) -> str:
    (name,) = inventory.named([limit.sensor], "--limit")
    if name not in columns.sensors:
        raise RulrayError(f"--limit: {name} is not a sensor. Choose one of {some(columns.sensors, 30)}.")
    return name


def with_limits(fleet: Fleet, texts: tuple[str, ...], columns: Columns, clock: Clock) -> Fleet:
    """A fleet whose units also fail when they reach one of these limits."""
    if fleet.run_to_failure:
        raise RulrayError(f"{fleet.name} ran to failure, which says how its lives ended. Leave out --limit.")
    sensors = {name.casefold(): name for name in columns.sensors}
    limits = [Limit.parse(text) for text in texts]
    if unknown := [limit.sensor for limit in limits if limit.sensor.casefold() not in sensors]:
        raise RulrayError(
            f"--limit: {some(unknown)} is not a sensor. Choose one of {some(sensors.values(), 30)}."
        )
    limits = [replace(limit, sensor=sensors[limit.sensor.casefold()]) for limit in limits]
    others = tuple(old for old in fleet.limits if old.sensor not in {new.sensor for new in limits})
    return replace(fleet, limits=others + _directed(replace(fleet, limits=others), limits, columns, clock))


def _directed(fleet: Fleet, limits: list[Limit], columns: Columns, clock: Clock) -> tuple[Limit, ...]:
    """One direction for the whole fleet, whichever units a later task happens to hold."""
    if not limits:
        return ()
    starts = np.hstack(list(map_lives(fleet, columns, clock, partial(_starts, limits))))
    return tuple(limit.facing(np.arange(len(values)), values) for limit, values in zip(limits, starts))


def _starts(limits: list[Limit], lives: Lives) -> np.ndarray:
    """[limits, lives] what each limit's sensor read at the start of each life."""
    return np.array(
        [first_readings(lives.life, values) for values in lives.values([x.sensor for x in limits])]
    )


def _summarise(
    fleet: Fleet, surveyed: Survey, parts: list[WrittenFile], left_out: dict[str, str]
) -> dict[str, Any]:
    manifest, notes = fleet.imported, []
    clock, units = manifest.clock, np.concatenate([part.units for part in parts])
    lives = surveyed.lives
    if lives.empty:
        raise RulrayError(f"{fleet.name}: no unit is ever seen running. Check --running and the events.")
    scaler, dropped = screen(surveyed.sample, manifest.columns, manifest.trusted)
    if repeats := sum(part.repeats for part in parts):
        notes.append(f"{repeats:,} repeated rows were merged")
    if resets := sum(part.resets for part in parts):
        notes.append(f"a counter starts again {resets:,} times, and each time a new life begins")
    for name, values in zip(scaler.columns.sensors, surveyed.sample.values(scaler.columns.sensors)):
        if (
            np.isin(values, (0, 1)).all()
            and values.any()
            and not surveyed.sample.remaining[values == 1].any()
        ):
            notes.append(
                f"{name} is 1 only where a life ends; if it marks failures, give --failure-column {name}"
            )
    notes += [f"a unit fails {limit}" for limit in fleet.limits]
    if (
        (latest := max(part.stop for part in parts))
        >= Night.tonight().last_seen.end(clock)
        > lives.stop.max()
    ):
        notes.append(
            f"rows dated in the future (up to {clock.show(latest)}) are not trained on; correct their dates"
        )
    if clock.has_dates and (earliest := min(part.start for part in parts)) < lives.start.min() - FALL:
        notes.append(
            f"rows dated from {clock.show(earliest)}, as by a clock that was reset, are left out; correct their dates"
        )
    if idle := sorted(set(units) - set(lives.unit)):
        notes.append(f"never seen running: {some(idle)}")
    if len(late := lives.unit[lives.failed & (lives.after > LATE_FAILURE)]):
        notes.append(
            f"{len(late):,} failures are logged well after the last reading ({some(late.unique())}), and the "
            "unit is taken to have run until then; if it stopped sooner, correct the event's time"
        )
    if scaler.missing.size and np.median(scaler.missing) > 0.5 and not clock.resample:
        notes.append("most rows hold only a few sensors; --resample puts them on one clock")
    if fleet.events is not None and fleet.events.num_rows:
        named = set(fleet.events["unit"].to_pylist())
        if named.isdisjoint(units):
            raise RulrayError(
                f"{fleet.events_name}: none of its units ({some(sorted(named))}) is in the logs ({some(units)}). "
                "Spell them alike."
            )
        if unknown := sorted(named.difference(units)):
            notes.append(f"events for units that have no readings: {some(unknown)}")
        if "repair" in fleet.events.column_names:
            repairs = fleet.events["repair"].combine_chunks().true_count
            notes.append(
                f"{repairs:,} repairs count as failures that renew nothing, so age runs on through them"
            )
        if (
            unseen := int(fleet.events["failed"].to_numpy().sum() - lives.failed.sum())
        ) > 0 and not manifest.columns.no_sensors:
            notes.append(f"{unseen:,} failures end no life: they repeat another, or no readings precede them")
    records, more = _records(fleet, lives, units)
    return {
        "units": len(units),
        "rows": sum(part.rows for part in parts),
        "start": clock.show(min(part.start for part in parts) if resets else lives.start.min()),
        "end": clock.show(max(part.stop for part in parts) if resets else lives.stop.max()),
        "step": clock.spell(clock.step),
        "rul_unit": clock.unit_name,
        "failures": int(lives.failed.sum()),
        "censored": int((~lives.failed).sum()),
        "renewals": max(int(lives.renewed.sum()) - resets, 0) if fleet.events is not None else 0,
        "sensors": [] if manifest.columns.no_sensors else list(scaler.columns.sensors),
        "dropped": left_out | dropped,
        "settings": list(manifest.columns.settings),
        "conditions": len(scaler.conditions),
        **records,
        "notes": notes + more,
    }


def _records(fleet: Fleet, lives: pd.DataFrame, units: np.ndarray) -> tuple[dict[str, Any], list[str]]:
    """What a summary says of components, facts and alarms, if the fleet has them, and its notes on them."""
    summary: dict[str, Any] = {}
    notes = []
    check_units(fleet.units, units, "--units")
    check_units(fleet.alarms, units, "--alarms")
    if fleet.events is not None and fleet.imported.columns.components:
        summary["components"] = {
            name: {"failures": int(own.sum()), "censored": int((~own).sum())}
            for name, own in lives.failed.groupby(lives.component)
        }
        if unnamed := fleet.events.filter(fleet.events["failed"])["component"].null_count:
            notes.append(f"{unnamed:,} failures name no component, and count as a failure of every part")
    if fleet.units is not None:
        summary["facts"] = fleet.units.column_names[1:]
        if absent := sorted(set(units).difference(fleet.units["unit"].to_pylist())):
            notes.append(f"units that have no facts: {some(absent)}")
    if fleet.alarms is not None:
        summary["alarms"] = {"count": fleet.alarms.num_rows, "codes": len(fleet.alarms["code"].unique())}
    return summary, notes
