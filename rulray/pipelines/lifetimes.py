"""Gathering lives from a fleet, from work orders or from a table, and studying each part's."""

from __future__ import annotations

import datetime as dt
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.decisions.costs import Costs
from rulray.decisions.lifetimes import study
from rulray.engine.cluster import ON_RAY_FROM, connect
from rulray.fleet.manifest import Manifest
from rulray.fleet.order_book import OrderBook
from rulray.fleet.records import check_units, read_records
from rulray.fleet.source import Fleet, open_fleet
from rulray.pipelines.lives import survey_fleet
from rulray.pipelines.opening import Data
from rulray.readers.events import read_work_orders
from rulray.readers.facts import AGE_AT_START
from rulray.readers.layout import Layout
from rulray.readers.lives import read_lives


def studied(
    source: Data, units: Data | None, date: dt.date | None, layout: Layout, costs: Costs, address: str | None
) -> dict[str, Any]:
    known, notes = read_records(units, None, layout).get("units"), []
    name = "The frame" if isinstance(source, pd.DataFrame) else str(source)
    if (
        not isinstance(source, pd.DataFrame)
        and Location(source).kind() == "directory"
        and Manifest.load(Location(source))
    ):
        fleet = open_fleet(name, layout, None, date)
        with connect(address, fleet.work >= ON_RAY_FROM):
            lives, unit = _lives_of(fleet, known), fleet.imported.clock.unit_name
        facts = _facts_of(lives, fleet.units if known is None else known)
    elif table := read_lives(source, layout):
        if date:
            raise RulrayError(
                f"{name} gives the length of each life, so --date can change nothing. Leave it out."
            )
        lives, own, unit = table
        facts = _facts_of(lives, known)
        facts = facts.join(own.drop(columns=facts.columns, errors="ignore"))
    else:
        book = OrderBook.of(*read_work_orders(source, layout), known, date, layout.timezone)
        lives, notes, unit = book.lives().dropna(subset="entry"), book.notes(), "days"
        facts = book.facts.reindex(lives.unit).set_index(lives.index)
    if not lives.failed.any():
        raise RulrayError(
            f"{name} has no failure of known age. {'; '.join(notes[1:]) or 'Check how it marks failures'}."
        )
    parts = {
        str(part): study(own, facts.loc[own.index], costs, unit) for part, own in lives.groupby("component")
    }
    return {"rul_unit": unit, "notes": notes, "parts": parts}


def _lives_of(fleet: Fleet, units: pa.Table | None) -> pd.DataFrame:
    columns, clock = fleet.imported.columns, fleet.imported.clock
    lives = survey_fleet(fleet if units is None else replace(fleet, units=units), columns, clock).lives
    if columns.no_sensors:
        lives = lives[lives.renewed | lives.aged]
    # A life's first reading has the age 0, and comes at the end of its first step.
    return lives.assign(
        entry=lives.entry * clock.units_per_step, span=(lives.span + 1) * clock.units_per_step
    )


def _facts_of(lives: pd.DataFrame, units: pa.Table | None) -> pd.DataFrame:
    if units is None:
        return lives[[]]
    check_units(units, lives.unit.to_numpy(), "--units")
    facts = units.to_pandas().set_index("unit").drop(columns=AGE_AT_START, errors="ignore")
    return facts.reindex(lives.unit).set_index(lives.index)
