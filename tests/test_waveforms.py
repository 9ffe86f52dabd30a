"""Readings that are arrays: vibration snapshots and curves."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat, wavfile

import rulray
from examples.bearing_snapshots import ORDERS, RATE, snapshot, write
from pumps import assert_same, latest
from rulray.engine.cluster import off_ray
from rulray.fleet import curves
from rulray.readers import arrays, vibration
from rulray.training import task

TIME = np.arange(RATE) / RATE
WAVEFORM = f"--waveform x --sample-rate {RATE}"


def figures(x, **lines):
    found, _ = vibration.figures(x[None].astype("f4"), RATE, {k: np.array([v]) for k, v in lines.items()})
    return {name: values.item() for name, values in found.items()}


def imported(folder="fleet"):
    rows = pd.concat(pq.read_table(file).to_pandas() for file in Path(folder).rglob("part*.parquet"))
    return rows.astype({"unit": str}).sort_values(["unit", "time"], ignore_index=True)


@pytest.mark.parametrize("hz", [150, 151.4])
def test_a_tone_has_the_figures_of_a_sine(hz):
    found, rms = figures(1 + 2 * np.sin(2 * np.pi * hz * TIME)), np.sqrt(2)
    expected = {"rms": rms, "peak": 2, "crest": np.sqrt(2), "kurtosis": 1.5, "band_100_200_hz": rms}
    expected["velocity"] = 9806.65 * rms / (2 * np.pi * hz)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=3e-3)
    assert found["band_200_400_hz"] < 1e-3 and figures(np.sin(2 * np.pi * 2000 * TIME))["velocity"] < 1e-4


def test_impacts_have_the_crest_and_kurtosis_of_their_share_of_the_time():
    x = np.zeros(RATE)
    x[::200], x[100::200] = 1, -1
    found = figures(x)
    assert [found[name] for name in ("rms", "crest", "kurtosis", "envelope_peak_hz")] == pytest.approx(
        [0.1, 10, 100, 128], rel=0.01
    )


def test_the_envelope_gives_the_depth_and_the_frequency_of_a_modulation():
    x = (1 + 0.4 * np.cos(2 * np.pi * 236.3 * TIME)) * np.sin(2 * np.pi * 3000 * TIME)
    found = figures(x + 5 * np.sin(2 * np.pi * 33 * TIME), bpfo=233.0, bpfi=297.0)
    assert [found[name] for name in ("envelope_peak", "outer_race", "envelope_rms")] == pytest.approx(
        [0.4, 0.4, 0.4 / np.sqrt(2)], rel=0.02
    )
    assert found["envelope_peak_hz"] == 236 and found["inner_race"] < 0.005


def text(form, head="", end="\n"):
    return lambda file, x: Path(f"{file}.csv").write_bytes(
        (head + "".join(form(n, value) + end for n, value in enumerate(x))).encode()
    )


SAVED = {
    "npy": lambda file, x: np.save(file, x),
    "wav": lambda file, x: wavfile.write(f"{file}.wav", RATE, x.astype("f4")),
    "mat": lambda file, x: savemat(f"{file}.mat", {"X097_x": x, "other": 2 * x}),
    "parquet": lambda file, x: pd.DataFrame({"X": x}).to_parquet(f"{file}.parquet"),
    "bare": text(lambda n, value: f"{value}"),
    "header": text(lambda n, value: f"{n},{value}", "\ufeffn,X\r\n", "\r\n"),
    "german": text(lambda n, value: f"{n};{value}".replace(".", ","), "Lüfter 3\n\nn;x\n"),
    "remarks": text(lambda n, value: f"{value},ok," + "\n  " * (n == 5), "x,remark,\ng,,\n"),
    "tabs": text(lambda n, value: f"{value}\t{n}", "x\tn\n"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_snapshot_gives_the_same_figures_however_it_is_saved(run, kind):
    random, days = np.random.default_rng(0), ["2026-03-04_10-30", "2026-03-05_10-30"]
    rows = [(unit, day, snapshot(random, 1500, 0.5).round(4)) for unit in "AB" for day in days]
    for unit, day, x in rows:
        Path("logs", unit).mkdir(parents=True, exist_ok=True)
        SAVED[kind](f"logs/{unit}/{day}", x)
    rows = pd.DataFrame(rows, columns=["unit", "time", "x"])
    rows.assign(time=pd.to_datetime(rows.time, format="%Y-%m-%d_%H-%M")).to_parquet("rows.parquet")
    run(f"import logs fleet {WAVEFORM}"), run(f"import rows.parquet listed {WAVEFORM}")
    assert_same(imported(), imported("listed").drop(columns="x_spectrum"))
    assert imported().x_rms.to_numpy() == pytest.approx([x.std() for x in rows.x], rel=1e-4)


def test_snapshots_that_say_nothing_are_missing_and_counted(run):
    random = np.random.default_rng(0)
    x = [snapshot(random, 1500) for _ in range(12)]
    x[1], x[2], x[3], x[4] = x[1].clip(-0.15, 0.15), x[2][:0], x[3][:1000], x[4] / 100
    Path("logs/A").mkdir(parents=True)
    for number, values in enumerate(x):
        np.save(f"logs/A/{number}", values)
    said = run.text(f"import logs fleet {WAVEFORM}")
    for fault in ("clipped", "empty", "of another length", "taken at standstill"):
        assert f"snapshots that are {fault} were read as missing (1 row" in said
    assert list(imported().dropna(subset="x_rms").time) == [0, *range(5, 12)]


def test_what_cannot_be_a_snapshot_is_refused_and_runs_no_code(run, monkeypatch):
    class Code:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    Path("logs/A").mkdir(parents=True)
    np.save("logs/A/1", np.array([Code()] * 100))
    assert "1.npy cannot be read as a snapshot" in run.error(f"import logs fleet {WAVEFORM}")
    assert not Path("ran").exists()
    np.save("logs/A/1", np.random.default_rng(0).normal(size=(500, 2)))
    assert "--columns" in run.error(f"import logs fleet {WAVEFORM}")
    assert "--sample-rate" in run.error("import logs fleet --waveform x --columns x,y")
    monkeypatch.setattr(arrays, "LONGEST", 499)
    assert "the limit is 499" in run.error(f"import logs fleet {WAVEFORM} --columns x,y")
    assert not Path("fleet").exists()


def test_a_list_column_without_a_flag_is_told_of_the_flags(run):
    pd.DataFrame({"unit": "A", "time": [1, 2], "x": [[0.5, 1.0]] * 2}).to_parquet("rows.parquet")
    assert "--waveform" in run.error("import rows.parquet fleet")


def test_score_and_the_night_take_raw_snapshots_and_name_the_fault(run):
    write("all")
    shutil.copytree("all/snapshots", "logs", ignore=shutil.ignore_patterns("2026-03-31*"))
    run(f"import logs fleet {WAVEFORM} --units all/units.csv"), run("train fleet model")
    run("nightly model logs table --date 2026-03-30 --units all/units.csv")
    shutil.copytree("all/snapshots", "logs", dirs_exist_ok=True)
    run("nightly model logs table --date 2026-03-31 --units all/units.csv")
    run(f"import logs whole {WAVEFORM} --units all/units.csv")
    run("score model logs raw.parquet --units all/units.csv"), run("score model whole imported.parquet")
    raw = pd.read_parquet("raw.parquet")[["unit", "alert", "fault", "health"]]
    assert_same(pd.read_parquet("imported.parquet"), raw), assert_same(latest("table"), raw)
    assert raw[raw.alert][["unit", "fault"]].to_numpy().tolist() == [["F2", "outer race, 105 Hz"]]


def test_a_faults_line_is_followed_as_the_speed_changes():
    random = np.random.default_rng(0)
    rows = pd.DataFrame([(unit, n) for unit in "ABCD" for n in range(120)], columns=["unit", "time"])
    rows["rpm"] = np.where(rows.time == 119, 2400, random.uniform(1200, 3000, len(rows)))
    depth = (rows.unit == "C") * (rows.time > 90) * 0.6
    rows["x"] = [snapshot(random, rpm, impacts, "bpfi") for rpm, impacts in zip(rows.rpm, depth)]
    units = pd.DataFrame({"unit": list("ABCD"), **ORDERS})
    with off_ray():
        model = rulray.train(
            rows[rows.time < 90], waveform="x", sample_rate=RATE, settings=["rpm"], units=units
        )
    said = model.predict(rows, units=units).query("alert")
    assert said[["unit", "fault"]].to_numpy().tolist() == [["C", "inner race, 217 Hz"]]


def test_a_machine_that_grows_quieter_raises_no_alert_and_a_louder_one_does():
    random = np.random.default_rng(0)
    rows = pd.DataFrame([(unit, n) for unit in "ABCD" for n in range(120)], columns=["unit", "time"])
    level = rows.unit.map({"A": 0.7, "B": 1.3}).where(rows.time >= 90).fillna(1)
    rows["x"] = [times * snapshot(random, 1500) for times in level]
    with off_ray():
        model = rulray.train(rows[rows.time < 90], waveform="x", sample_rate=RATE)
    said = model.predict(rows).set_index("unit")
    assert list(said.index[said.alert]) == ["B"] and said.health["A"] > 0.9


def test_a_curve_is_set_against_the_early_curves_of_its_own_life():
    shape = np.linspace(-1, 1, arrays.POINTS)
    points = np.array([5 + 0 * shape] * 12 + [5.5 + shape, 9 + 0 * shape, 8 + 0 * shape])
    found = dict(zip(curves.FIGURES, curves.changes(points, np.array([0] * 13 + [1, 1]))))
    expected = {"change": 0.5, "change_min": -0.5, "change_max": 1.5}
    expected["change_log_spread"] = np.log10(shape.std())
    assert {name: found[name][12] for name in expected} == pytest.approx(expected)
    assert np.isnan(found["change"][[0, 13]]).all() and found["change"][14] == -1


def test_a_curves_shape_foretells_life_and_the_night_agrees_with_score(run, monkeypatch):
    monkeypatch.setattr(task, "STEPS", 200)
    random, along = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 80)

    def cell(unit, life, cycles):
        bent = [n / life * np.sin(2 * along) + random.normal(0, 0.01, 80) for n in range(cycles)]
        days = pd.date_range("2026-01-01", periods=cycles)
        return pd.DataFrame({"unit": unit, "time": days, "q": [3 * np.cos(along) + own for own in bent]})

    pd.concat(cell(f"C{n}", life, life) for n, life in enumerate(range(50, 170, 3))).to_parquet(
        "past.parquet"
    )
    run("import past.parquet fleet --curve q --run-to-failure"), run("train fleet model")
    today = pd.concat([cell("short", 70, 40), cell("long", 140, 40)])
    for date, rows in today.groupby(today.time.clip(lower=pd.Timestamp("2026-02-08")).dt.date):
        Path(f"logs/date={date}").mkdir(parents=True)
        rows.to_parquet(f"logs/date={date}/rows.parquet")
        run(f"nightly model logs table --date {date}")
    run("score model logs said.parquet")
    said = pd.read_parquet("said.parquet")[["unit", "rul", "health"]]
    assert_same(latest("table"), said)
    assert dict(zip(said.unit, said.rul)) == pytest.approx({"short": 30, "long": 100}, rel=0.25)
