import datetime as dt
import shutil
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulray
from pumps import assert_same, changed, latest, save
from rulray.core.storage import Location
from rulray.fleet.clock import DAY, Clock
from rulray.fleet.simulator import simulate
from rulray.models import store
from rulray.scoring import state_record
from rulray.scoring.recent import Recent
from rulray.scoring.settled import Settled
from rulray.scoring.state_record import StateRecord

START = pd.Timestamp("2026-01-01")
NIGHTS = [3, 14, 20, 21, 26]


@settings(max_examples=24)
@given(st.integers(0, 2**32 - 1), st.sampled_from(["cycles", "timestamps", "resampled"]), st.booleans())
@pytest.mark.slow
def test_nights_equal_a_full_rescore(model, seed, kind, with_events):
    """With gaps, holes, idle rows, flagged failures, and rows that come late, twice, early, or in conflict."""
    random = np.random.default_rng(seed)
    frame = simulate(4, seed, life=260).readings.sample(frac=0.85, random_state=seed)
    frame = frame.assign(
        flow=frame.flow.mask(random.random(len(frame)) < 0.2), on=random.random(len(frame)) > 0.1
    )
    frame = pd.concat(
        [frame, frame.sample(3, random_state=seed), frame.sample(1, random_state=seed).assign(current=5.0)]
    )
    frame["state"] = random.choice(["ok", "broken", "recovering"], len(frame), p=[0.99, 0.006, 0.004])
    delay = random.choice([0, 1, 15, -2], len(frame), p=[0.957, 0.03, 0.003, 0.01])
    arrival = (frame.time // 12 + delay).clip(lower=0)
    stamp = (lambda time: time) if kind == "cycles" else (lambda time: START + pd.to_timedelta(time * 2, "h"))
    step = DAY / (8 if kind == "resampled" else 12)
    clock = Clock(origin=0.0) if kind == "cycles" else Clock("local", step, step, kind == "resampled", 2.5)
    clock = replace(clock, repeat_within=3 * clock.step)
    model = replace(model, layout=replace(model.layout, failure_column="state" if seed % 2 else None))
    with tempfile.TemporaryDirectory() as folder:
        root = Location(folder)
        store.save(changed(model, clock, running="on"), root / "model")
        loaded = rulray.load_model(f"{folder}/model")
        for day, rows in frame.assign(time=stamp(frame.time)).groupby(arrival.to_numpy()):
            save(rows, f"{folder}/logs/date={START.date() + dt.timedelta(int(day))}/rows.parquet")
        orders = pd.DataFrame(
            {
                "unit": random.choice(frame.unit, 3),
                "time": stamp(pd.Series(random.integers(-30, 300, 3)) + 0.5),
                "event": random.choice(["failure", "repair", "maintenance"], 3),
            }
        )
        for night in NIGHTS:
            save(orders[random.random(3) < 0.7], f"{folder}/events.parquet")  # orders are added and withdrawn
            events = f"{folder}/events.parquet" if with_events else None
            options = {"events": events, "date": START.date() + dt.timedelta(night), "horizon": 10}
            options["explain"] = night == NIGHTS[-1]
            record = rulray.nightly(loaded, f"{folder}/logs", f"{folder}/nights", **options).attrs["run"]
            rulray.score(loaded, f"{folder}/logs", f"{folder}/full", **options)
            assert_same(latest(root / "nights"), latest(root / "full"))
            assert (record["inputs"]["rebuilt"] is None) == (night != NIGHTS[0])


@pytest.fixture
def second_night(run, with_model):
    """The first night is done. Gives the readings."""
    frame = simulate(3, life=600).readings
    save(frame[frame.time <= 400], "logs/2026-03-01/a.parquet")
    save(frame[frame.time == 401], "logs/2026-03-02/a.parquet")
    run("nightly model logs table --date 2026-03-01")
    return frame[frame.time <= 401]


def test_a_night_reads_only_new_files_and_keeps_a_bounded_state(run, model, second_night):
    inputs = run("nightly model logs table --date 2026-03-02")["inputs"]
    assert (inputs["new_files"], inputs["units_reread"], inputs["rebuilt"]) == (1, 0, None)
    assert_same(latest("table"), model.predict(second_night))
    files = StateRecord.read(Location("table/_state")).buckets[0][0]
    *recent, settled = (
        Location(f"table/_state/{path}").read_buffer() for path in (*files.recent, *files.settled)
    )
    assert [Recent.from_bytes(content).rows.num_rows for content in recent] == [3 * (1 + 11), 3]
    assert len(Settled.from_bytes(settled).unit) == 3 and len(settled) < 6000
    first, second = (Path(path).parent for path in files.recent)
    assert Path(files.settled[0]).parent == first != second  # the first night's files were not written again


def test_many_nights_equal_a_rescore_while_the_buckets_grow_and_shrink(run, with_model, model, monkeypatch):
    frame = simulate(12, life=600).readings.query("time <= 150")
    frame = frame.assign(flow=frame.flow.mask(frame.time.between(70, 100) & (frame.unit < "P-004")))
    ends, counts = [30, 50, 90, 91, 92, 93, 105, 106, 149, 150], []
    for day, (start, stop) in enumerate(pairwise([0, *ends]), 10):
        monkeypatch.setattr(state_record, "BUCKET_BYTES", 3000 if day in (14, 15) else 10**9)
        save(frame[frame.time.between(start + 1, stop)], f"logs/2026-03-{day}/a.parquet")
        night = rulray.nightly(model, "logs", "table", date=f"2026-03-{day}", explain=True)
        assert (
            night.attrs["run"]["inputs"]["new_files"] == 1
            and not night.attrs["run"]["inputs"]["units_reread"]
        )
        assert_same(night, rulray.score(model, "logs", date=f"2026-03-{day}", explain=True))
        record = StateRecord.read(Location("table/_state"))
        assert {
            str(path.relative_to("table/_state")) for path in Path("table/_state").glob("*/*")
        } == record.paths
        counts.append(len(record.buckets))
    assert counts[3] == counts[6] == 1 and counts[4] >= 4


def test_a_night_remembers_old_faults_for_as_long_as_they_matter(run, with_model, model):
    frame, tail = simulate(4, life=900).readings, 50
    start, units = 400 - tail, frame.unit.unique()

    def where(unit, first, last):
        return (frame.unit == units[unit]) & frame.time.between(first, last)

    flow = frame.flow.mask(where(0, start - 3, start + 25) | where(1, start - 200, 500))
    frame = frame.assign(
        flow=flow, current=frame.current + 25 * frame.current.std() * where(2, start - 9, start - 5)
    )
    frame = pd.concat([frame, frame[where(3, start - 9, start - 9)].assign(current=5.0)])
    for day, (first, last) in enumerate(pairwise([0, 400, 401, 412, 413, 470, 471]), 10):
        save(frame[frame.time.between(first + 1, last)], f"logs/2026-03-{day}/a.parquet")
        options = {"date": f"2026-03-{day}", "explain": True}
        night = rulray.nightly(model, "logs", "table", **options)
        assert_same(night, rulray.score(model, "logs", **options))
        assert ("conflicting_rows" in night.status[3]) == (last < 470)


def test_a_night_remembers_the_weeks_of_usage_that_have_settled(run, model):
    step = DAY / 5
    store.save(changed(model, Clock("local", step, step, False, 2.5)), Location("model"))
    frame = simulate(3, life=900).readings.query("time <= 400")
    frame = frame.assign(time=START + pd.to_timedelta(frame.time * step, "us"))
    frame = frame[np.random.default_rng(0).random(366)[frame.time.dt.day_of_year] < 0.85]
    last = frame.time.max().floor("D")
    for back, rows in frame.groupby((last - frame.time.dt.floor("D")).dt.days.clip(upper=3)):
        save(rows, f"logs/date={(last - pd.Timedelta(days=back)).date()}/a.parquet")
    for back in (3, 0):
        day = (last - pd.Timedelta(days=back)).date()
        assert_same(
            rulray.nightly("model", "logs", "table", date=day), rulray.score("model", "logs", date=day)
        )


def test_rows_that_keep_coming_late_stop_costing_a_search_of_the_history(run, with_model, model):
    frame, reread = simulate(3, life=600).readings, []
    for day, stop in enumerate((200, 240, 280, 320), 10):
        held_back = frame.time == stop - 20
        arrived = frame.time.between(stop - 39 if reread else 0, stop) & ~held_back
        save(frame[arrived | (frame.time == stop - 60)], f"logs/2026-03-{day}/a.parquet")
        night = rulray.nightly(model, "logs", "table", date=f"2026-03-{day}")
        assert_same(night, model.predict(frame[(frame.time <= stop) & ~held_back]))
        reread.append(night.attrs["run"]["inputs"]["units_reread"])
    assert reread == [0, 3, 0, 0]


def test_nights_of_a_format_1_model_equal_a_rescore(run):
    stored = Path(__file__).parent / "stored/version-1"
    model, frame = rulray.load_model(stored / "model"), simulate(4, life=400).readings
    frame = frame.assign(flow=frame.flow.mask(frame.time % 9 == 0).mask(frame.time.between(160, 163), 1e4))
    for day, (start, stop) in enumerate(pairwise([0, 180, 181, 200, 201]), 10):
        save(frame[frame.time.between(start + 1, stop)], f"logs/2026-03-{day}/a.parquet")
        options = {"date": f"2026-03-{day}", "explain": True}
        assert_same(rulray.nightly(model, "logs", "table", **options), rulray.score(model, "logs", **options))


@pytest.mark.parametrize(
    ("change", "reason"),
    [("file", "changed"), ("model", "model changed"), ("state", "cannot be read"), ("lost", "no state")],
)
def test_the_state_rebuilds_itself(run, model, second_night, change, reason):
    frame = second_night
    if change == "file":
        frame = frame.assign(flow=frame.flow + (frame.time < 5))
        save(frame[frame.time <= 400], "logs/2026-03-01/a.parquet")
    elif change == "model":
        design = replace(model.predictor.design, cap=50.0)
        model = replace(model, predictor=replace(model.predictor, design=design)).save("model")
    elif change == "state":
        next(Path("table/_state").glob("*/*.settled")).write_bytes(b"ARROW1")
    else:
        shutil.rmtree("table/_state")
    assert reason in run("nightly model logs table --date 2026-03-02")["inputs"]["rebuilt"]
    assert_same(latest("table"), model.predict(frame))


def test_a_backfill_leaves_the_state_of_later_nights(run, second_night):
    run("nightly model logs table --date 2026-03-02")
    run("nightly model logs table --date 2026-03-01")
    assert pd.read_parquet("table").groupby("date").time.max().tolist() == [400, 401]
    assert run("nightly model logs table --date 2026-03-03")["inputs"]["new_files"] == 0
