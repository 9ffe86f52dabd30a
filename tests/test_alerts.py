"""Normal behaviour, learnt with no failure."""

import numpy as np
import pandas as pd
import pytest

import rulray
from examples.sound_plant import heated, plant
from pumps import assert_same, latest, save
from rulray.engine.cluster import off_ray
from rulray.fleet import source
from rulray.fleet.simulator import simulate

ROWS = plant()
HOT = heated(ROWS, "M2", "2025-03-03", 12)
SETTINGS = ("load", "ambient")


def fitted(rows, settings=SETTINGS, **options):
    with off_ray():
        return rulray.train(rows[rows.time < "2025"], settings=settings, **options)


@pytest.fixture(scope="module")
def normal():
    return fitted(ROWS)


@pytest.fixture(scope="module")
def compared():
    """Nothing tells it of the weather."""
    return fitted(ROWS.drop(columns="ambient"), ("load",))


def order(unit, time, event="acknowledged"):
    return pd.DataFrame({"unit": [unit], "time": [pd.Timestamp(time)], "event": event})


def test_a_hot_bearing_is_raised_within_days_with_its_size_and_date_and_nothing_else_is(normal):
    rows = normal.predict(HOT, every_reading=True)
    raised = rows[rows.alert]
    assert set(raised.unit) == {"M2"} and raised.time.min() <= pd.Timestamp("2025-03-08")
    assert rows[(rows.unit == "M2") & (rows.time >= raised.time.min())].alert.all()
    last = raised.iloc[-1]
    assert (last.alert_sensors, last.top_sensors) == ("bearing", "bearing") and last.health < 0.1
    assert (
        last.deviation == pytest.approx(12, abs=0.8)
        and abs(last.onset - pd.Timestamp("2025-03-03")).days <= 6
    )
    assert last.alert_reason == f"bearing runs 12 above expected, since {last.onset.day} {last.onset:%B} 2025"
    sound = rows[rows.unit != "M2"]
    assert sound.health.median() > 0.95 and (sound.groupby("unit").health.diff().abs() > 0.2).mean() < 0.01
    assert_same(
        normal.predict(HOT).drop(columns=["rank", "silent_for"]),
        rows.groupby("unit").tail(1).drop(columns=["rank", "silent_for"]),
    )


def test_a_spike_a_marker_or_a_dropout_raises_nothing(normal):
    rows = ROWS.copy()
    rows.loc[500, "bearing"], rows.loc[520:540, "bearing"], rows.loc[560:580, "winding"] = 400, -999, 0
    assert not normal.predict(rows, every_reading=True).alert.any()


def test_an_alert_clears_slowly_once_the_fault_is_gone_and_at_once_after_a_service(normal):
    mended = heated(ROWS, "M2", "2025-03-03", 4, "2025-05-01")
    raised = normal.predict(mended, every_reading=True).query("alert").time
    assert pd.Timestamp("2025-05-08") < raised.max() < pd.Timestamp("2025-08-01")
    serviced = normal.predict(mended, every_reading=True, events=order("M2", "2025-04-30", "maintenance"))
    assert serviced.query("alert").time.max() == pd.Timestamp("2025-04-30")


@pytest.mark.parametrize("settings", [("load",), ()])
def test_the_fleet_stands_in_for_the_weather(settings):
    rows = HOT.drop(columns="ambient")
    model = fitted(rows, settings)
    raised = model.predict(rows, every_reading=True).query("alert")
    assert model.compares_units and set(raised.unit) == {"M2"} and set(raised.alert_sensors) == {"bearing"}


def test_a_unit_that_is_scored_alone_or_outlasts_the_others_gets_no_alert_from_the_season(compared):
    assert not compared.predict(ROWS[ROWS.unit == "M1"], every_reading=True).alert.any()
    rows = ROWS[(ROWS.unit == "M1") | ROWS.time.between("2024-03", "2025-02")]
    assert not compared.predict(rows, every_reading=True).alert.any()


def test_a_machine_that_joins_in_summer_is_sound_in_winter(compared):
    assert not compared.predict(
        ROWS[(ROWS.unit != "M3") | (ROWS.time > "2025-07")], every_reading=True
    ).alert.any()


def test_faults_hidden_in_training_do_not_blind_it_to_a_smaller_one():
    rows = heated(heated(ROWS, "M1", "2024-06", 15, "2024-08"), "M4", "2024-10", 10)
    raised = fitted(rows).predict(heated(ROWS, "M2", "2025-03", 3), every_reading=True).query("alert")
    assert set(raised.unit) == {"M2"} and raised.time.min() < pd.Timestamp("2025-03-20")


def test_one_machine_read_every_ten_minutes():
    rows = plant(1, 500, "10min")
    answers = fitted(rows).predict(heated(rows, "M1", "2025-03-03", 3)[::-1], date="2025-03-06")
    assert answers.alert.item() and answers.alert_sensors.item() == "bearing"
    assert not fitted(rows).predict(rows).alert.item()


def test_a_running_total_is_judged_by_its_pace(normal):
    faster = (ROWS.unit == "M5") * 9 * (ROWS.time - pd.Timestamp("2025-11")).dt.days.clip(lower=0)
    rows = normal.predict(ROWS.assign(starts=ROWS.starts + faster)).query("alert")
    assert list(rows.unit) == ["M5"] and rows.deviation.item() == pytest.approx(9, abs=1.5)
    assert rows.alert_reason.item().startswith("starts gains ")


def test_a_counter_that_was_high_from_the_start_lowers_health_and_alerts_only_when_it_moves():
    unit, day = np.divmod(np.arange(40 * 200), 200)
    errors = 20.0 * (unit < 8) + 20 * np.isin(unit, [7, 8]) * (day >= 150)
    heat = np.random.default_rng(0).normal(30, 1, len(day))
    readings = pd.DataFrame({"unit": unit, "time": day, "errors": errors, "heat": heat})
    rows = rulray.train(readings).predict(readings)
    assert rows.unit[rows.alert].tolist() == ["7", "8"]
    assert rows.health[:7].max() < 0.5 < rows.health[9:].min()


def test_the_fleets_level_does_not_make_a_count_seem_finer_than_it_is(data):
    model = rulray.train(pd.read_parquet(data / "fleets/drives/readings.parquet"))
    noise = model.normal.scales[:, 0, model.columns.sensors.index("attribute5")]
    assert noise == pytest.approx([0.5, 0.5])  # half of one count, in the fleet and alone


def test_the_budget_sets_how_often_sound_machines_are_raised():
    rows, random = plant(40), np.random.default_rng(1)
    rows["bearing"] += pd.Series(random.standard_t(3, len(rows))).ewm(com=5).mean()
    counts = []
    for budget in (0.5, 4):
        answers = fitted(rows, false_alarms=budget).predict(rows, every_reading=True)
        new = answers.alert & ~answers.groupby("unit").alert.shift(fill_value=False)
        counts.append(new[answers.time >= "2025"].sum() / 40)
    assert counts[0] <= 0.5 and counts[0] < counts[1] <= 4


def test_a_model_of_failures_warns_of_a_kind_of_fault_that_it_never_saw(model):
    rows = simulate(30, seed=2, life=200).readings.query("time <= 28")
    rows["ambient_temp"] += 15 * ((rows.unit == "P-007") & (rows.time > 18))
    answers = model.predict(rows)
    assert answers.query("alert")[["unit", "alert_sensors"]].to_numpy().tolist() == [
        ["P-007", "ambient_temp"]
    ]


def test_an_acknowledged_alert_stays_quiet_until_it_is_clearly_worse(normal):
    worse, seen = heated(HOT, "M2", "2025-09-01", 12), order("M2", "2025-03-09")
    rows = normal.predict(worse, every_reading=True, events=seen).query("unit == 'M2'").set_index("time")
    assert rows.alert["2025-03-08"] and not rows.alert["2025-03-11":"2025-08-31"].any()
    assert rows.alert["2025-09-12":].all() and rows.health["2025-06-01"] < 0.1
    assert rows.age.is_monotonic_increasing
    other = normal.predict(heated(HOT, "M2", "2025-09-01", 1, sensor="vibration"), events=seen)
    assert other.alert_sensors.dropna().tolist() == ["vibration"]
    assert normal.predict(HOT, events=order("M2", "2025-06-01"), date="2025-05-01").alert.any()


def test_an_acknowledged_status_stays_quiet_until_another_sensor_fails(model):
    rows = simulate(1, seed=4, life=200).readings.query("time <= 60")
    rows.loc[rows.time > 15, ["vibration", "flow"]] = np.nan
    seen = pd.DataFrame({"unit": "P-001", "time": [30], "event": "acknowledged"})
    assert model.predict(rows).status.item() == "dead_sensor"
    assert model.predict(rows, events=seen)[["status", "detail"]].iloc[0].tolist() == [
        "ok",
        "acknowledged: vibration, flow",
    ]
    rows.loc[rows.time > 40, ["seal_leak", "pressure"]] = np.nan
    assert model.predict(rows, events=seen).detail.item().startswith("dead_sensor: seal_leak, pressure")


@pytest.mark.slow
def test_nights_equal_a_rescore_and_tell_of_an_alert_once(run, compared, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", 1)
    compared.save("model")
    rows, days = HOT.drop(columns="ambient"), pd.date_range("2025-03-01", periods=24)
    for unit, own in rows[rows.time < days[0]].groupby("unit"):
        save(own, f"logs/{unit}.parquet")
    save(order("M2", "2099"), "events.csv")
    news = []
    for day in days:
        if day == days[-1]:  # entered two weeks late
            save(order("M2", days[9]), "events.csv")
        save(rows[rows.time == day], f"logs/date={day.date()}/rows.parquet")
        record = run(f"nightly model logs table --events events.csv --date {day.date()}")
        news.append(pd.read_csv(f"table/date={day.date()}/_changes.csv"))
        if day >= days[-2]:
            run(f"score model logs full --events events.csv --date {day.date()}")
            assert_same(latest("table"), latest("full"))
            run("plan table plan.csv")
            checked = pd.read_csv("plan.csv").query("action == 'check'")
            assert list(checked.unit) == ["M2"] * (day < days[-1]) and record["alerts"] == len(checked)
            assert checked.alert_reason.dropna().astype("str").str.startswith("bearing runs").all()
    (told,) = pd.concat(news).itertuples()
    assert (told.unit, told.change) == ("M2", "alert") and "above expected, since" in told.reason
    audited = run("audit table")["alerts"]
    assert (audited["count"], audited["ended"], audited["each"][0]["sensors"]) == (1, 1, "bearing")


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.slow
def test_a_backtest_judges_alerts_with_or_without_a_failure(run, fails):
    save(heated(ROWS, "M2", "2025-03-03", 12, "2025-04-21" if fails else "2099"), "logs.parquet")
    save(order("M2", "2025-04-20", "failure"), "events.csv")
    run("import logs.parquet fleet --settings load,ambient" + " --events events.csv" * fails)
    line = "backtest fleet out --from 2025-02-01 --to 2025-05-10 --every 7 --horizon 30 --retrain-every 365"
    result = run(line)
    alerts = result["alerts"]
    assert (alerts["count"], alerts["failures_preceded"], alerts["standing"]) == (1, fails, not fails)
    assert [model["failures"] for model in result["models"]] == [0, 1][: 1 + fails]
    assert not fails or alerts["warning_time"] == 43
    assert "Alerts for leaving normal behaviour: 1," in run.text(line)


def test_engines_whose_failures_were_hidden_are_raised_late_in_life_and_in_time(data):
    from benchmarks import turbofans

    rows = turbofans.frame(data, "train", "FD002")
    with off_ray():
        model = rulray.train(rows[pd.factorize(rows.unit)[0] < 100], settings=turbofans.COLUMNS.settings)
    answers = model.predict(rows[pd.factorize(rows.unit)[0] >= 200], every_reading=True)
    life, first = answers.groupby("unit").time.max(), answers.query("alert").groupby("unit").time.min()
    assert (life - first >= 20).mean() >= 0.9 and (first / life < 1 / 3).mean() <= 0.1
