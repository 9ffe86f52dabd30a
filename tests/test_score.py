import io
import json
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs

import rulray
from drill.servers import KEYS
from pumps import assert_same, latest, save
from rulray.core import spilling, storage
from rulray.core.storage import Location
from rulray.engine.cluster import off_ray
from rulray.fleet import source
from rulray.fleet.simulator import simulate
from rulray.readers.layout import Layout
from rulray.scoring import table as tables

pytestmark = pytest.mark.usefixtures("with_model")


@pytest.mark.parametrize("seed", range(6))
def test_file_boundaries_change_nothing(run, model, today, monkeypatch, seed):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    random, frame = np.random.default_rng(seed), today.readings
    file = [pd.factorize(frame.unit)[0] % 4, frame.index // 333, random.integers(5, size=len(frame))][
        seed % 3
    ]
    for name, part in frame.groupby(file):
        save(part, f"logs/{name}.{'csv' if seed > 2 and name % 2 else 'parquet'}")
    run("score model logs table")
    assert_same(pd.read_parquet("table"), model.predict(frame))


def test_nights_with_different_options_read_as_one_table(run, today):
    save(today.readings, "log.parquet")
    run("score model log.parquet table --date 2026-03-01")
    record = run("score model log.parquet table --date 2026-03-02 --horizon 10 --explain")
    run("score model log.parquet table --date 2026-03-01")
    assert pd.read_parquet("table").groupby("date").top_sensors.agg(
        ["size", "count"]
    ).to_numpy().tolist() == [
        [30, 0],
        [30, 30],
    ]
    assert json.loads(Path("table/date=2026-03-02/_run.json").read_text())["status"] == record["status"]
    assert sum(record["status"].values()) == 30 and record["drift"]["drifted"] == []


def test_a_date_hides_later_folders_and_marks_silent_units_stale(run, model, today):
    frame = today.readings
    save(frame[frame.time <= 8], "logs/date=2026-03-01/a.parquet")
    save(frame[(frame.time == 9) & (frame.unit != "P-001")], "logs/2026/03/09/a.parquet")
    save(frame[frame.time > 9], "logs/2026-03-10/a.parquet")
    run("score model logs table --date 2026-03-09")
    table = latest("table")
    assert table.time.max() == 9 and table.status[0] == "stale" and table.status[1] == "ok"


def test_one_bad_unit_does_not_stop_the_fleet(run, today):
    frame = today.readings
    save(
        pd.concat([frame, frame[4:5].assign(flow=1.0), frame[["unit", "time"]][:1].assign(unit="ghost")]),
        "log.csv",
    )
    assert "unit P-001: two different rows for 5" in run.text("score model log.csv table")
    table = latest("table").set_index("unit")
    assert len(table) == 31 and table.rul.notna().all()
    assert table.status["P-001"] == "conflicting_rows" and "dead_sensor" in table.status["ghost"]


def test_a_shifted_fleet_is_reported_as_drift(run, today):
    save(today.readings.assign(ambient_temp=today.readings.ambient_temp + 6), "log.parquet")
    assert run("score model log.parquet table")["drift"]["drifted"] == ["ambient_temp"]


@pytest.mark.parametrize("command", ["score", "nightly"])
def test_a_failed_run_names_its_cause_and_leaves_the_earlier_table(run, today, command):
    save(today.readings, "logs/a.parquet")
    run(f"{command} model logs table")
    before = pd.read_parquet("table")
    Path("logs/b.parquet").write_bytes(Path("logs/a.parquet").read_bytes()[:500])
    assert "b.parquet" in run.error(f"{command} model logs table")
    save(today.readings.drop(columns="flow"), "less.parquet")
    assert "no column flow" in run.error(f"{command} model less.parquet table")
    save(today.readings[:0], "empty.parquet")
    assert "no readings" in run.error(f"{command} model empty.parquet table")
    assert "not part of a RUL table" in run.error(f"{command} model less.parquet logs")
    pd.testing.assert_frame_equal(pd.read_parquet("table"), before)


@pytest.mark.slow
def test_more_than_a_thousand_objects_on_s3(run, model, bucket):
    frame = simulate(60, 2, life=60, running=True).readings
    parts = {
        f"{bucket}/logs/{name}.csv": part.to_csv(index=False).encode()
        for name, part in frame.groupby(frame.index % 1010)
    }
    assert len(parts) > 1000
    fsspec.filesystem("s3").pipe(parts, batch_size=8)
    for file in Location("model").files():
        (bucket / "model" / file.location.name).write_bytes(file.location.read_bytes())
    assert run(f"nightly {bucket}/model {bucket}/logs {bucket}/table")["inputs"]["files"] == 1010
    assert run(f"nightly {bucket}/model {bucket}/logs {bucket}/table")["inputs"]["new_files"] == 0
    assert_same(pd.read_parquet(f"{bucket}/table"), model.predict(frame))
    run(f"plan {bucket}/table {bucket}/plan.csv")
    for file in (bucket / "table").files():
        assert not any(key.encode() in file.location.read_bytes() for key in KEYS.values())


def test_a_file_of_many_row_groups_is_fetched_about_once(model, bucket, monkeypatch):
    frame, content, fetched = simulate(600, life=100).readings, io.BytesIO(), []
    frame.to_parquet(content, row_group_size=len(frame) // 40 + 1, use_dictionary=False)
    (bucket / "log.parquet").write_bytes(content.getvalue())
    call = s3fs.S3FileSystem._call_s3

    async def counted(self, method, *arguments, **options):
        response = await call(self, method, *arguments, **options)
        fetched.append(response["ContentLength"] if method == "get_object" else 0)
        return response

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    monkeypatch.setattr(source, "BATCH_BYTES", content.tell() // 5)
    with off_ray():
        assert len(rulray.score(model, str(bucket / "log.parquet"))) == 600
    assert 0.8 < sum(fetched) / content.tell() < 1.2


def test_a_missing_bucket_is_a_clear_error(run, today, s3_server):
    assert "s3://no-such-bucket" in run.error("score model s3://no-such-bucket/logs table")


@pytest.mark.parametrize(
    "layout",
    [
        Layout("cmapss"),
        Layout(decimal=","),
        Layout(unit="Pump", time="Day,Hour", tag="Tag", value="Value", sheet="Log"),
    ],
)
def test_a_plain_csv_is_scored_whatever_the_training_files_looked_like(run, model, today, layout):
    model = replace(model, layout=layout).save("model")
    save(today.readings, "log.csv")
    run("score model log.csv table")
    assert_same(latest("table"), model.predict(today.readings))


def test_a_table_too_large_for_memory_is_published_in_parts_with_the_same_rows(
    run, model, today, monkeypatch
):
    for name, part in today.readings.groupby(pd.factorize(today.readings.unit)[0] % 5):
        save(part, f"logs/{name}.parquet")
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    for table, (rows, size) in {"whole": (10**6, 10**9), "parts": (7, 3000)}.items():
        monkeypatch.setattr(tables, "ROWS_AT_ONCE", rows)
        monkeypatch.setattr(spilling, "IN_MEMORY", size)
        for day, threshold in ((1, 0.9), (2, 0.05)):
            night = rulray.score(
                model, "logs", table, date=f"2026-03-0{day}", threshold=threshold, return_rows=False
            )
        assert (
            night.empty
            and night.attrs["run"]["units"] == 30
            and night.attrs["run"]["changes"]["needs_attention"]
        )
    assert pq.read_metadata("parts/date=2026-03-02/rul.parquet").num_row_groups == 5
    assert_same(latest("parts"), latest("whole"))
    assert_same(*(pd.read_csv(f"{table}/date=2026-03-02/_changes.csv") for table in ("parts", "whole")))


def test_a_large_upload_arrives_whole_or_leaves_the_earlier_object(bucket, monkeypatch):
    monkeypatch.setattr(storage, "UPLOAD_BYTES", 5 << 20)
    content, file = np.random.default_rng(0).bytes(12 << 20), bucket / "large"
    file.write_bytes(pa.py_buffer(content))

    class Failing(bytes):
        def __getitem__(self, part):
            if part.start > 6 << 20:
                raise OSError("the disk is gone")
            return super().__getitem__(part)

    with pytest.raises(rulray.RulrayError, match="the disk is gone"):
        file.write_bytes(Failing(12 << 20))
    assert file.read_bytes() == content


def test_a_full_temporary_folder_is_named_and_no_night_appears(run, today, monkeypatch):
    save(today.readings, "log.parquet")
    monkeypatch.setattr(spilling.tempfile, "TemporaryFile", lambda: open("/dev/full", "wb"))  # noqa: SIM115
    assert "TMPDIR" in run.error("score model log.parquet table") and not tables.nights(
        storage.Location("table")
    )
