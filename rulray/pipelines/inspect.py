"""Gathering the page about a fleet's data: a sample says what is usual, then every reading is held against it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from rulray.core.storage import Location
from rulray.features.limits import silences
from rulray.features.screening import screen
from rulray.features.state import Tracker
from rulray.fleet.lives import Lives
from rulray.fleet.pieces import read_pieces
from rulray.fleet.rows import category_code
from rulray.fleet.source import Fleet
from rulray.pipelines.lives import map_lives, survey_fleet
from rulray.reports.faults import COLUMNS, find_faults
from rulray.reports.inspection import Inspection, inspection_page
from rulray.reports.units import VALUES_AT_ONCE, whole_units


def inspect(fleet: Fleet) -> bytes:
    manifest = fleet.imported
    columns, clock = manifest.columns, manifest.clock
    survey, names = survey_fleet(fleet, columns, clock), (*columns.sensors, *columns.settings)
    scaler, dropped = screen(survey.sample, columns, manifest.trusted)
    tracker = Tracker(scaler, scaler.fit_limits(survey.sample), clock)
    silence = dict(zip(names, silences(survey.sample.values(names), survey.sample)[0]))
    columns = replace(columns, components=())  # or each reading would count once for every part
    faults, missing, running = zip(*map_lives(fleet, columns, clock, partial(_check, silence, tracker)))
    found = Inspection(
        manifest,
        survey,
        tracker,
        manifest.summary["dropped"] | dropped,
        pd.concat(faults),
        pd.Series(np.sum(missing, 0), names),
        pd.concat(running),
        _texts(fleet, set(scaler.conditions.levels[:, 1])),
    )
    return inspection_page(Location(fleet.name).name, found)


def _check(
    silence: dict[str, float], tracker: Tracker, lives: Lives
) -> tuple[pd.DataFrame, np.ndarray, pd.Series]:
    """The faults, the missing readings of each column, and when each unit that has not stopped was last seen."""
    faults, missing = [pd.DataFrame(columns=COLUMNS)], np.zeros(len(silence))
    for batch in whole_units(lives, VALUES_AT_ONCE // len(silence)):
        if len(read := batch.select(~batch.blank)):
            faults.append(find_faults(read, silence, tracker))
            missing += np.isnan(read.values(list(silence))).sum(1)
    running = lives.current & pd.isna(lives.stopped_by)
    return pd.concat(faults), missing, pd.Series(lives.last_seen[running], lives.unit[running])


def _texts(fleet: Fleet, codes: set[float]) -> dict[float, str]:
    """Lives hold only the codes of categories, so the files are read until each has shown its text."""
    categories = fleet.imported.columns.categories
    texts: dict[float, str] = {}
    for batch in fleet.batches:
        if codes <= texts.keys():
            break
        for _, log in read_pieces(batch, fleet.layout, (), categories):
            for name in set(categories) & set(log.table.column_names):
                texts |= {
                    category_code(text): text for text in pc.unique(log.table[name]).drop_null().to_pylist()
                }
    return texts
