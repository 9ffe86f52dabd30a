"""Exports of other systems: each gives its readings, or a refusal whose remedy is the right one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pumps import save

HOURS = pd.date_range("2026-03-10", periods=240, freq="h")


@pytest.fixture
def log(run):
    noise = np.random.default_rng(0).normal(4, 0.4, (3, 240)).round(2)
    frame = pd.concat(
        pd.DataFrame({"unit": str(n + 1), "time": HOURS, "vib": x}) for n, x in enumerate(noise)
    )
    save(frame, "log.csv")
    return frame


def test_failures_and_replacements_in_two_files_name_the_same_parts(run, log):
    save(
        pd.DataFrame({"datetime": HOURS[[50, 99]], "machineID": [1, 2], "failure": ["c4", "c1"]}),
        "orders/failures.csv",
    )
    done = {"datetime": HOURS[[50, 99, 30]], "machineID": [1, 2, 3], "comp": ["c4", "c1", "c1"]}
    save(pd.DataFrame(done), "orders/maint.csv")
    for events in ("orders", "orders/maint.csv --events orders/failures.csv"):
        parts = run(f"import log.csv fleet --events {events}")["components"]
        assert parts == {"c1": {"failures": 1, "censored": 4}, "c4": {"failures": 1, "censored": 3}}


def test_a_flag_that_takes_one_value_is_not_given_twice(run, log):
    assert "--units is given more than once" in run.error("import log.csv fleet --units a.csv --units=b.csv")


def test_a_work_orders_date_and_time_can_be_two_columns(run, log):
    Path("iw.csv").write_text(
        "Equipment;Start;At;Breakdown;Text\n1;13.03.2026;14:30:00;X;Seized\n1;16.03.2026;09:00:00;;Label\n;18.03.2026;08:00:00;;Lamp\n"
    )
    flags = "--event-columns time=Start,At,event=Breakdown --event-codes X=failure,*=ignore"
    assert run(f"import log.csv fleet --events iw.csv {flags}")["failures"] == 1
    assert pd.read_parquet(next(Path("fleet").glob("_events*"))).time.tolist() == [
        pd.Timestamp("2026-03-13 14:30")
    ]


def test_a_column_of_states_is_pointed_out(run, log):
    save(log.assign(state=np.where(log.time == HOURS[99], "BROKEN", "NORMAL")), "log.csv")
    assert "--failure-column state" in " ".join(run("import log.csv fleet")["notes"])


def test_json_lines_give_the_same_fleet_as_csv_and_keep_their_zone(run, log):
    log = log.assign(time=log.time.dt.strftime("%Y-%m-%dT%H:%M:%S+02:00"))
    save(log, "log.csv")
    log.to_json("log.jsonl", orient="records", lines=True)
    run("import log.csv a")
    run("import log.jsonl b")
    pd.testing.assert_frame_equal(pd.read_parquet("a"), pd.read_parquet("b"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("smart.json", json.dumps({"serial": "a", "temperature": {"current": 30}}, indent=2), "JSON"),
        ("range.json", json.dumps({"data": {"result": [[1, "2"]]}}), "JSON"),
        ("log.db", "SQLite format 3\0", "database"),
        ("attrlog.csv", "".join(f"{t};\t1;200;0;\t5;200;{t.day};\n" for t in HOURS), "no header"),
        (
            "cell.mpt",
            "time/s\tEwe/V\tcycle number\n" + "".join(f"{30 * n}\t{n % 7}\t{n // 20}\n" for n in range(60)),
            "such as time/s",
        ),
        (
            "cell.012",
            "Step\tTest (Sec)\tStep (Sec)\tVolts\n"
            + "".join(f"{n // 9}\t{n}\t{n % 9}\t3\n" for n in range(60)),
            "Test (Sec) can be",
        ),
        (
            "days.csv",
            "unit,time,x\n" + "".join(f"a,{46_000 + n},{n}\n" for n in range(20)),
            "--time-format excel",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_a_refusal_names_the_true_cause(run, name, content, cause):
    Path(name).write_text(content)
    error = run.error(f"import {name} fleet")
    assert cause in error and "Remove one" not in error


def test_the_rows_of_a_cycle_can_be_reduced_to_one(run):
    cycle, share = np.divmod(np.arange(72), 6)
    save(pd.DataFrame({"cycle": cycle, "charge": (2 - cycle / 100) * share / 5}), "cell.csv")
    assert "--reduce" in run.error("import cell.csv fleet")
    run("import cell.csv fleet --reduce max")
    np.testing.assert_allclose(pd.read_parquet("fleet").charge, 2 - np.arange(12) / 100)


def test_entities_stamped_a_moment_apart_are_sensors_of_one_reading(run):
    late = pd.to_timedelta(np.random.default_rng(0).integers(0, 900, 480), "ms")
    names = np.repeat(["sensor.flow", "sensor.heat"], 240)
    save(
        pd.DataFrame(
            {"entity_id": names, "state": np.sin(np.arange(480)), "last_changed": HOURS.append(HOURS) + late}
        ),
        "h.csv",
    )
    summary = run("import h.csv fleet")
    assert (summary["sensors"], summary["step"], summary["rows"]) == (
        ["sensor.flow", "sensor.heat"],
        "hours",
        240,
    )


def test_the_standard_quality_column_decides_beside_a_vendors_own(run):
    codes = np.select(
        [np.arange(240)[:, None] == n for n in (0, 12)], [[133, 192, 192], [16, 64, 64]], [0, 192, 192]
    )
    frame = pd.DataFrame(codes, columns=["Quality", "QualityDetail", "OPCQuality"])
    save(frame.assign(DateTime=HOURS, TagName="flow", Value=np.arange(240) / 7), "P1.csv")
    assert run("import P1.csv fleet")["sensors"] == ["flow"]
    assert np.flatnonzero(pd.read_parquet("fleet").flow.isna()).tolist() == [12]
    save(pd.read_csv("P1.csv").drop(columns=["OPCQuality", "QualityDetail"]), "P1.csv")
    assert "'Quality=0'" in run.error("import P1.csv fleet")


def test_a_vehicle_buss_not_available_is_no_reading(run, log):
    save(log.assign(vib=log.vib.mask(log.time > HOURS[-5], 1774.96875)), "log.csv")
    assert run("import log.csv fleet --limit vib=125")["failures"] == 0


def test_names_need_not_fit_the_terminals_encoding(run, log):
    save(log.rename(columns={"vib": "Wärme"}), "log.csv")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "rulray", "import", "log.csv", "fleet"]
    assert b"W?rme" in subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout
