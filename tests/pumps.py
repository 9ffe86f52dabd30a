"""Simulated pumps in the forms that tests need."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import rulray
from rulray.core.settings import TrainConfig
from rulray.core.storage import Location
from rulray.engine.cluster import off_ray
from rulray.features.screening import screen
from rulray.features.state import Filters, Tracker
from rulray.fleet.clock import Clock
from rulray.fleet.cutting import Cutter
from rulray.fleet.rows import Columns, to_rows
from rulray.fleet.simulator import SENSORS, SETTINGS
from rulray.pipelines.opening import open_readings
from rulray.pipelines.recipe import Recipe
from rulray.readers.layout import Layout
from rulray.readers.logs import read_frame
from rulray.scoring.table import read_night

COLUMNS = Columns(tuple(SENSORS), SETTINGS)
IMPORT = "--settings speed,load --run-to-failure"


def rows_of(frame, columns=COLUMNS, kind="number"):
    return to_rows(read_frame(frame, Layout(), columns.numbers, columns.texts).table, kind, "frame", columns)


def lives_of(frame, failed=False, columns=COLUMNS):
    return Cutter(columns, Clock(), run_to_failure=failed).cut(rows_of(frame, columns))


def trained(frame, events=None, **options):
    """In this process, even while the shared cluster is up."""
    with off_ray():
        return rulray.train(frame, events, events is None, SETTINGS, **options)


def task_for(folder, frame, left_out=(), **settings):
    """The training task for pumps that ran to failure, with its examples in `folder`."""
    root = Location(folder)
    fleet = replace(open_readings(frame, None, Layout(), root), run_to_failure=True)
    with off_ray():
        return Recipe(fleet, COLUMNS, Clock(), root).prepare("model", TrainConfig(**settings), left_out)[""]


def tracker_for(frame, columns=COLUMNS):
    lives = lives_of(frame, True, columns)
    scaler = screen(lives, columns)[0]
    return Tracker(scaler, scaler.fit_limits(lives), Clock(), Filters.for_life(100))


def changed(model, clock=None, **roles):
    """The same model on another clock, or with other roles for its columns."""
    tracker = model.predictor.tracker
    scaler = replace(model.scaler, columns=replace(model.columns, **roles))
    tracker = replace(tracker, scaler=scaler, clock=clock or model.clock)
    return replace(model, predictor=replace(model.predictor, tracker=tracker))


def save(frame, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (frame.to_csv if str(path).endswith(".csv") else frame.to_parquet)(path, index=False)


def latest(table):
    return read_night(Location(str(table)))[0]


def assert_same(table, expected):
    pd.testing.assert_frame_equal(
        table[expected.columns].reset_index(drop=True), expected.reset_index(drop=True), atol=2e-3, rtol=1e-9
    )
