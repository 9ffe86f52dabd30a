import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rulray
from pumps import IMPORT, save
from rulray.core.storage import Location
from rulray.fleet import source
from rulray.fleet.simulator import simulate
from rulray.pipelines.lives import map_lives
from rulray.readers.layout import Layout
from rulray.readers.logs import read_log


@pytest.fixture
def frame():
    return simulate(5, life=40).readings


def stored(fleet="fleet"):
    return pd.read_parquet(fleet).sort_values(["unit", "time"], ignore_index=True)


def test_it_says_what_it_understood(run, frame):
    save(frame.assign(RUL=1.0, operator="Kim"), "log.csv")
    text = run.text(f"import log.csv fleet {IMPORT}")
    assert f"5 units, {len(frame)} rows" in text and "5 failures, 0 censored" in text
    assert (
        "supply_voltage (flat" in text and "RUL (gives the answer away" in text and "operator (text" in text
    )
    assert run("import log.csv fleet --sensors flow,rul")["dropped"]["RUL"] == "flat"


def test_scattered_repeated_and_drifting_files_give_the_tidy_fleet(run, frame, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    jumbled = frame.sample(frac=1, random_state=0)
    save(jumbled[:120], "logs/a.parquet")
    save(jumbled[100:].rename(columns=str.upper).drop(columns="FLOW"), "logs/b.csv")
    save(jumbled[["unit", "time", "flow"]], "logs/deep/c.parquet")
    assert run(f"import logs fleet {IMPORT}")["rows"] == len(frame)
    pd.testing.assert_frame_equal(stored(), frame, check_dtype=False)


def test_unit_names_stay_as_given(run, frame):
    save(
        frame.assign(unit=frame.unit.map(dict(zip(frame.unit.unique(), ["007", "7", "NA", "null", "1e3"])))),
        "log.csv",
    )
    run("import log.csv fleet")
    assert set(stored().unit) == {"007", "7", "NA", "null", "1e3"}


def test_a_conflict_is_named_and_leaves_the_earlier_fleet(run, frame):
    save(frame, "log.csv")
    run("import log.csv fleet")
    before = sorted(Path("fleet").iterdir())
    save(pd.concat([frame, frame[3:4].assign(flow=0)]), "log.csv")
    assert "unit P-001 has two different rows for 4. Remove one" in run.error("import log.csv fleet")
    assert sorted(Path("fleet").iterdir()) == before
    run.error("import log.csv other")
    assert not Path("other").exists()


def test_importing_again_replaces_the_fleet(run, frame):
    for part in (frame, frame[:30]):
        save(part, "log.csv")
        run("import log.csv fleet")
    assert len(stored()) == 30


@pytest.mark.parametrize("killed_at", ["draft", "move", "manifest", "remove"])
def test_a_killed_import_never_shows_a_mixture_of_two_fleets(run, frame, monkeypatch, killed_at):
    save(frame, "log.csv")
    run("import log.csv fleet")
    save(frame[:30], "log.csv")
    left_behind = Path("killed")

    def kill_after(owner, name, when=lambda *_: True):
        real = getattr(owner, name)

        def then_die(*arguments):
            result = real(*arguments)
            if when(*arguments) and not left_behind.exists():
                shutil.copytree("fleet", left_behind)
            return result

        monkeypatch.setattr(owner, name, then_die)

    if killed_at in ("move", "remove"):
        kill_after(Location, killed_at)
    else:
        name = "part-" if killed_at == "draft" else "_fleet.json"
        kill_after(Location, "write_bytes", lambda location, _: location.name.startswith(name))
    run("import log.csv fleet")

    fleet = source.open_fleet("killed", Layout())
    rows = sum(len(pd.read_parquet(file.location.url)) for file in fleet.files)
    assert rows == (len(frame) if killed_at in ("draft", "move") else 30)
    if killed_at == "draft":
        assert len(stored("killed")) == len(frame)
    else:
        with pytest.raises(ValueError, match="unfinished-import"):
            stored("killed")
    run("import log.csv killed")
    assert len(stored("killed")) == 30 and len(Location(left_behind).files()) == 2


def test_events_are_counted_and_strangers_are_named(run, frame):
    save(frame, "log.csv")
    Path("events.csv").write_text("unit,time,event\nP-001,10,Failure\nP-002,10,maintenance\np-9,3,failure\n")
    summary = run("import log.csv fleet --events events.csv")
    assert (summary["failures"], summary["censored"]) == (1, 6) and "p-9" in summary["notes"][0]
    Path("events.csv").write_text("unit,time,event\n1,10,failure\n")
    assert "none of its units" in run.error("import log.csv fleet --events events.csv")


def test_the_unit_of_rul_is_the_usual_step_unless_given(run, frame):
    save(frame.assign(time=pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.time * 15, "min")), "log.csv")
    assert run("import log.csv fleet")["rul_unit"] == "steps of 15 minutes"
    assert run("import log.csv fleet --resample 1h")["rul_unit"] == "hours"
    assert run("import log.csv fleet --rul-unit days")["rul_unit"] == "days"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import nothing.csv out", "nothing.csv"),
        ("import empty.csv out", "no readings"),
        ("import log.csv out --settings sped", "no column sped"),
        ("import log.csv out --resample 1h", "give a number"),
        ("import log.csv mine", "not part of a fleet"),
        ("import log.csv log.csv", "is a file"),
        ("import fleet fleet", "also the source"),
        ("import nosuch://bucket/x out", "Give a local path"),
        ("import s3://key:secret@bucket/x out", "cannot hold credentials"),
        ("train fleet out --model mlp", "no failures"),
        ("train failed mine", "not part of a model"),
        ("train failed out --cap 0", "cap is 0"),
        ("score mine fleet out", "holds no model"),
        ("inspect fleet mine/model.json", "not a page"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(run, frame, line, message):
    save(frame, "log.csv")
    save(frame[:0], "empty.csv")
    Path("mine").mkdir()
    Path("mine/model.json" if "score" not in line else "mine/notes").write_text("{}")
    run("import log.csv fleet")
    run("import log.csv failed --run-to-failure")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert message in run.error(line)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def endings(summary):
    return summary["failures"], summary["censored"]


def flagged(frame, units=3):
    last = frame.time == frame.groupby("unit").time.transform("max")
    return (last & frame.unit.isin(frame.unit.unique()[:units])).astype(int)


def test_a_failure_column_ends_lives_and_is_no_sensor(run, frame):
    save(frame.assign(tripped=flagged(frame).map({0: "no", 1: "YES"})), "named.csv")
    assert endings(run("import named.csv fleet --failure-column Tripped")) == (3, 2)
    save(frame.assign(E=flagged(frame)), "unusual.csv")
    assert "--failure-column E" in run("import unusual.csv fleet")["notes"][0]
    save(frame.assign(failure=flagged(frame)), "log.csv")
    summary = run("import log.csv fleet")
    assert endings(summary) == (3, 2) and summary["dropped"]["failure"] == "marks failures"
    assert "says so of 3" in run.error("import log.csv fleet --run-to-failure")
    assert endings(run("import log.csv fleet --run-to-failure --ignore failure")) == (5, 0)


def test_readings_taken_while_a_unit_was_broken_belong_to_no_life(run, frame):
    save(frame.assign(broken=frame.time.between(10, 12).astype(int)), "log.csv")
    assert "--failure-column broken" in run.error("import log.csv fleet")
    assert endings(run("import log.csv fleet --failure-column broken")) == (5, 5)
    assert lives_of("fleet").time[:12].tolist() == [*range(1, 11), 13, 14]


def lives_of(url):
    fleet = source.open_fleet(url, Layout())
    (lives,) = map_lives(fleet, fleet.imported.columns, fleet.imported.clock, lambda lives: lives)
    return lives


@pytest.mark.parametrize("sign", [1, -1])
def test_a_unit_fails_when_it_first_reaches_a_limit_and_lives_again_after_a_repair(run, sign):
    wear = {"A": [1, 1, 2, 4, 7, 6.5, 8, 1, 2, 3], "B": [1, 9, 1, 2, 3], "C": [1, 2, 2, 5, 6, 7.5, 8]}
    rows = [(unit, time, sign * value) for unit in wear for time, value in enumerate(wear[unit], 1)]
    save(pd.DataFrame(rows, columns=["unit", "time", "wear"]), "log.csv")
    assert endings(run(f"import log.csv fleet --limit WEAR={sign * 7}")) == (2, 2)
    lives = lives_of("fleet")
    assert lives.time[lives.last][lives.failed].tolist() == [5, 6]
    assert "no column rust" in run.error("import log.csv fleet --limit rust=1")
    assert "a sensor and a number" in run.error("import log.csv fleet --limit wear")


def test_units_joined_in_one_file_are_told_apart_by_their_counter(run, frame):
    save(frame.drop(columns="unit"), "tests.csv")
    summary = run(f"import tests.csv fleet {IMPORT}")
    assert (summary["units"], *endings(summary)) == (5, 5, 0)
    assert stored().groupby("unit").size().tolist() == frame.groupby("unit").size().tolist()
    summary = run(f"import tests.csv fleet {IMPORT} --unit-pattern {{unit}}")
    assert (summary["units"], *endings(summary)) == (1, 5, 0)


def test_a_file_for_each_unit_needs_no_time_column(run, frame):
    for unit, rows in frame.groupby("unit"):
        save(rows.drop(columns=["unit", "time"]), f"logs/{unit}.csv")
    run(f"import logs fleet {IMPORT}")
    pd.testing.assert_frame_equal(stored(), frame, check_dtype=False)


def test_a_counter_that_starts_again_begins_a_life_and_work_orders_find_theirs(run, frame):
    lengths = frame.groupby("unit").size().tolist()
    save(frame.assign(unit="A"), "log.csv")
    Path("events.csv").write_text(f"unit,time,event\nA,{lengths[1]},failure\n")
    summary = run("import log.csv fleet --events events.csv")
    assert (summary["rows"], summary["start"], *endings(summary)) == (len(frame), "1", 1, 4)
    lives = lives_of("fleet")
    assert lives.lengths.tolist() == lengths and lives.failed.tolist() == [False, True, False, False, False]
    assert pd.read_parquet("fleet").time.tolist() == frame.time.tolist()


def test_rows_that_come_again_or_late_begin_no_life(run, frame):
    late = frame.time < 10
    save(pd.concat([frame[~late], frame[late], frame]), "log.csv")
    assert endings(run(f"import log.csv fleet {IMPORT}")) == (5, 0)
    save(pd.concat([frame, frame.assign(time=frame.time - 0.5)]), "log.csv")
    assert endings(run(f"import log.csv fleet {IMPORT}")) == (5, 0)
    second = frame[frame.time < 15].assign(time=frame.time - 0.3)
    save(pd.concat([frame, second]), "log.csv")
    assert endings(run(f"import log.csv fleet {IMPORT}")) == (10, 0)
    save(pd.concat([frame, frame[:6].assign(flow=0)]), "log.csv")
    assert "two different rows" in run.error("import log.csv fleet")


@pytest.mark.parametrize("restart", ["counter", "failure"])
@pytest.mark.parametrize("seen_from", [1, 21])
def test_scoring_follows_the_life_after_a_reset_or_a_logged_failure(run, with_model, restart, seen_from):
    lives = simulate(2, seed=5, life=60).readings
    old, new = (rows.assign(unit="A") for _, rows in lives.groupby("unit"))
    old, new = old[seen_from - 1 :], new[:12]
    model = rulray.load_model("model")
    if restart == "failure":
        old, new = old.assign(failed=flagged(old)), new.assign(time=new.time + old.time.max(), failed=0)
        model = replace(model, layout=Layout(failure_column="failed"))
    expected = model.predict(new.assign(time=np.arange(1, 13)))[["time", "rul"]].assign(
        time=float(new.time.max())
    )
    pd.testing.assert_frame_equal(model.predict(pd.concat([old, new]))[["time", "rul"]], expected)
    for day, rows in enumerate([old, new[:1], new[1:2], new[2:5], new[5:]], 1):
        save(rows, f"logs/date=2026-03-0{day}/log.csv")
        rulray.nightly(model, "logs", "table", date=f"2026-03-0{day}")
    table = pd.read_parquet("table/date=2026-03-05/rul.parquet")
    assert (table.time[0], table.rul[0]) == pytest.approx(tuple(expected.iloc[0]), rel=1e-4)


def test_the_files_of_an_import_settle_each_other_and_later_files(run):
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("unit;time;power;flow\nA;01/07/2026;990 W;1.234\n")
    Path("logs/b.csv").write_text("unit;time;power;flow\nA;27/07/2026;1,25 kW;7,5\n")
    Path("events.csv").write_text("unit,time,event\nA,07/28/2026,failure\n")
    run("import logs fleet --events events.csv")
    assert stored().time.dt.day.tolist() == [1, 27] and stored().flow.tolist() == [1234, 7.5]
    assert stored().power.tolist() in ([990, 1250], [0.99, 1.25])
    Path("events.csv").write_text("unit,time,event\nA,08/02/2026,failure\n")
    fleet = source.open_fleet("fleet", Layout(), "events.csv")
    assert fleet.events["time"].to_pylist() == [datetime(2026, 8, 2)]
    later = read_log(Location("logs/a.csv"), fleet.layout).table.to_pylist()[0]
    assert (later["time"], later["flow"], later["power"]) == (datetime(2026, 7, 1), 1234, stored().power[0])


def test_a_model_reads_dates_in_the_order_of_its_history(run, frame):
    days = pd.Timestamp("2026-05-01") + pd.to_timedelta(frame.time, "D")
    history = frame.assign(time=days.dt.strftime("%d/%m/%Y"))
    tonight = history[frame.time == 1]
    save(history, "log.csv")
    save(tonight, "tonight.csv")
    for readings in ("log.csv", history):
        model = rulray.train(readings, run_to_failure=True, steps=2, members=1)
        assert set(model.predict(tonight).time) == {pd.Timestamp("2026-05-02")}
    model.save("model")
    run("nightly model tonight.csv table --date 2026-05-02")
    assert set(pd.read_parquet("table").time) == {pd.Timestamp("2026-05-02")}
    Path("events.csv").write_text("unit,time,event\nP-001,2026-05-01T09:00Z,failure\n")
    assert " --" not in run.error("nightly model tonight.csv table --events events.csv")


def test_names_that_differ_only_by_a_date_ask_for_a_pattern_which_the_config_file_may_hold(run):
    for day in (4, 5):
        save(
            pd.DataFrame({"time": [f"2026-03-0{day}"], "a": [day], "b": [-1]}), f"logs/P7_2026-03-0{day}.csv"
        )
    assert "--unit-pattern '{unit}_*'" in run.error("import logs fleet")
    Path("plant.toml").write_text('cap = 9\n[files]\nunit_pattern = "{unit}_*"\nmissing = [-1]\n')
    run("import logs fleet --config plant.toml")
    assert stored().unit.tolist() == ["P7", "P7"] and stored().b.isna().all()
    Path("plant.toml").write_text('[files]\nunit_patern = "{unit}_*"\n')
    assert "Did you mean unit_pattern" in run.error("import logs fleet --config plant.toml")


def test_the_hour_that_occurs_twice_asks_for_the_zone(run):
    times = [f"2025-10-26 0{hour}:00" for hour in (1, 2, 2, 3)]
    save(pd.DataFrame({"unit": "A", "time": times, "a": range(4)}), "log.csv")
    assert "--timezone" in run.error("import log.csv fleet")
    assert run("import log.csv fleet --timezone Europe/Paris")["rows"] == 4


def test_many_small_files_give_the_fleet_of_one_large_file(run):
    frame = simulate(12, life=20).readings
    for day, rows in frame.groupby("time"):
        save(rows, f"logs/{pd.Timestamp('2026-01-01') + pd.Timedelta(days=day):%Y-%m-%d}/log.csv")
    run("import logs fleet")
    pd.testing.assert_frame_equal(stored().drop(columns="date"), frame, check_dtype=False)
    assert (pd.to_datetime(stored().date).dt.day_of_year == frame.time + 1).all()


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.round(1), lambda x: x.astype("float32")])
def test_a_fleet_is_no_larger_than_the_same_rows_as_pyarrow_writes_them(run, form):
    frame = simulate(100).readings
    frame.iloc[:, 2:] = frame.iloc[:, 2:].to_numpy() + np.random.default_rng(0).normal(size=(len(frame), 1))
    frame[["unit", "time"]].join(form(frame.iloc[:, 2:])).to_parquet("log.parquet")
    run("import log.parquet fleet")
    assert (
        sum(part.stat().st_size for part in Path("fleet").glob("part*")) <= Path("log.parquet").stat().st_size
    )


def test_numeric_time_gives_rul_in_its_own_unit(run):
    frame = simulate(12, life=60).readings
    save(frame.assign(time=frame.time / 10), "log.csv")
    assert run(f"import log.csv fleet {IMPORT}")["rul_unit"] == "time units"
    rulray.train("fleet", output="model", model="linear", steps=40, cap=4)
    assert run("score model log.csv table")["typical_life"] == pytest.approx(6, rel=0.2)


def test_a_failure_long_after_the_last_reading_is_named(run):
    frame = simulate(3, life=60).readings
    frame["time"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.time, "D")
    save(frame, "log.csv")
    ends = frame.groupby("unit").time.max() + pd.to_timedelta([0, 1, 30], "D")
    save(ends.reset_index().assign(event="failure"), "events.csv")
    assert "well after the last reading (P-003)" in run.text("import log.csv fleet --events events.csv")


def test_files_that_spell_the_running_state_differently_make_one_fleet(run):
    frame = simulate(3, life=60).readings
    frame["on"] = (frame.time % 4 > 0).astype(int)
    save(frame[frame.time < 40], "logs/a.csv")
    save(frame[frame.time >= 40].assign(on=lambda late: late.on.map({0: "off", 1: "on"})), "logs/b.csv")
    run(f"import logs fleet {IMPORT} --running on")
    rulray.train("fleet", output="model", model="linear", steps=40)
    assert run("evaluate model fleet")["count"] == frame.on.sum()


def test_lives_keep_their_order_when_rows_are_shuffled_between_workers(cluster, run, frame, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    for life, (_, rows) in enumerate(frame.assign(site="N", tripped=flagged(frame)).groupby("unit")):
        save(rows.assign(unit="A"), f"logs/{life}.csv")
    assert endings(run("import logs fleet --failure-column tripped")) == (3, 2)
    assert pd.read_parquet("fleet").time.tolist() == frame.time.tolist()


def test_a_marker_in_many_files_is_one_note_and_hides_no_other(run):
    Path("logs").mkdir()
    for number in range(1, 26):
        values = [-9999] * number + list(range(5))
        pd.DataFrame({"unit": f"p{number}", "time": range(len(values)), "heat": values}).to_parquet(
            f"logs/{number:02d}.parquet"
        )
    pd.DataFrame({"time": range(5), "heat": range(5)}).to_parquet("logs/last.parquet")
    notes = run("import logs fleet")["notes"]
    assert [note.partition(": ")[2] for note in notes if "-9999" in note] == [
        "heat: -9999 read as missing (325 cells)"
    ]
    assert any("no unit column" in note for note in notes)
