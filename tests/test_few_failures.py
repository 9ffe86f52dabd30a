"""Models from a handful of failures, from a limit, and from no failure at all."""

import numpy as np
import pandas as pd
import pytest
import torch

import rulray
from pumps import IMPORT, assert_same, latest, lives_of, save, trained
from rulray.fleet.simulator import simulate
from rulray.models.pretrained import weights
from rulray.pretraining.loop import Pretraining

LIFE, CAP = 100, 60
RUNNING = simulate(80, seed=5, life=LIFE, running=True, prefix="R-")


def failed(count, fault="bearing"):
    pumps = simulate(60, seed=3, life=LIFE)
    names = pumps.truth.unit[pumps.truth.fault == fault][:count]
    return pumps.readings[pumps.readings.unit.isin(names)]


def with_fault(fault):
    truth = RUNNING.truth[RUNNING.truth.fault == fault]
    return RUNNING.readings[RUNNING.readings.unit.isin(truth.unit)], truth.rul.clip(upper=CAP).to_numpy()


def rmse(rows, truth):
    return np.sqrt(np.mean((rows.rul - truth) ** 2))


def covered(rows, truth):
    return ((rows.rul_low <= truth) & (truth <= rows.rul_high)).mean()


@pytest.fixture(scope="module")
def from_one():
    return trained(failed(1), cap=CAP)


def test_one_failure_beats_age_alone_with_an_honest_interval(from_one):
    readings, truth = with_fault("bearing")
    rows = from_one.predict(readings)
    by_age = np.clip(len(failed(1)) - readings.groupby("unit").size().to_numpy(), 0, CAP)
    assert rmse(rows, truth) < 0.8 * np.sqrt(np.mean((by_age - truth) ** 2))
    assert covered(rows, truth) >= 0.8 and (rows.rul_high - rows.rul_low).mean() < 0.6 * CAP


def test_a_fault_that_was_never_seen_still_shortens_the_life(from_one):
    readings, truth = with_fault("seal")
    rows = from_one.predict(readings)
    assert rows.rul[truth < 15].mean() < rows.rul[truth == CAP].mean() - CAP / 4
    assert not rows.status.str.contains("out_of_range").any()  # or the plan would not schedule them


def test_units_that_outlive_the_only_failure_lengthen_the_answer():
    others = simulate(30, seed=4, life=5 * LIFE, prefix="S-").readings
    events = failed(1).groupby("unit", as_index=False).time.max().assign(event="failure")
    young = others[others.time <= 20]
    alone = trained(failed(1), events, cap=300).predict(young).rul.mean()
    among = (
        trained(pd.concat([failed(1), others[others.time <= 150]]), events, cap=300).predict(young).rul.mean()
    )
    assert among > 1.3 * alone


def test_an_answer_goes_by_no_later_reading(from_one):
    lives = lives_of(simulate(4, seed=6, life=4 * LIFE).readings)
    whole, begun = from_one.estimate(lives, np.arange(len(lives.time))).rul, lives.ends(50, 0)
    np.testing.assert_allclose(
        from_one.estimate(begun, begun.last).rul, whole[lives.position == 49], atol=1e-3
    )


@pytest.mark.parametrize("sensors", [["vibration"], ["vibration", "bearing_temp", "current"]])
def test_missing_readings_do_not_make_a_worn_unit_sound(from_one, sensors):
    readings, truth = with_fault("bearing")
    readings, left = readings.copy(), readings.groupby("unit").cumcount(ascending=False)
    readings.loc[left < 6, sensors] = np.nan
    rows = from_one.predict(readings)
    assert rows.rul.notna().all() and rows.rul[truth < 12].max() < 0.6 * CAP


def test_a_saved_model_does_not_need_the_packages_weights(from_one, tmp_path, monkeypatch):
    assert weights.SHIPPED.stat().st_size <= 3_000_000
    saved = from_one.save(tmp_path / "model")
    monkeypatch.setattr(weights, "SHIPPED", tmp_path / "gone")
    loaded = rulray.load_model(tmp_path / "model")
    assert loaded.id == saved.id
    assert_same(loaded.predict(RUNNING.readings), from_one.predict(RUNNING.readings))


def test_six_failures_weigh_both_parts_and_say_so(run):
    save(failed(6), "log.csv")
    save(with_fault("bearing")[0], "today.csv")
    run(f"import log.csv fleet {IMPORT}")
    result = run(f"train fleet model --cap {CAP} --epochs 30")
    assert 0 < result["pretrained_weight"] < 1 and f"{result['pretrained_weight']:.0%}" in result["rests_on"]
    run("score model today.csv table")
    rows, truth = latest("table"), with_fault("bearing")[1]
    assert rmse(rows, truth) < 0.6 * truth.std() and covered(rows, truth) >= 0.8
    assert (rows.rul_high - rows.rul_low).mean() < 0.6 * CAP


def test_every_command_takes_a_model_of_two_failures(run):
    save(failed(2), "log.csv")
    save(RUNNING.readings, "days/date=2026-03-01/rows.csv")
    run(f"import log.csv fleet {IMPORT}")
    assert "pretrained on simulated fleets" in run.text("train fleet model")
    run("score model days scored --date 2026-03-01 --explain")
    run("nightly model days table --date 2026-03-01 --explain")
    assert_same(latest("table"), latest("scored"))
    assert run("plan table plan.csv")["services"] > 0
    assert "2-fold" in run("evaluate model fleet")["protocol"]
    assert "rulray train" in run.error("finetune model fleet other")


def test_a_limit_stands_in_for_failures(run):
    """Each unit's sensor climbs at its own pace, and nothing is on record as failed."""
    random = np.random.default_rng(0)
    time, pace = np.arange(1, 161), random.uniform(0.04, 0.09, 23)
    level = 1 + pace[:, None] * time + random.normal(0, 0.05, (23, 160))
    log = pd.DataFrame(
        {"unit": np.repeat(np.arange(23), 160), "time": np.tile(time, 23), "Shake": level.ravel()}
    )
    save(log[log.unit < 3], "log.csv")
    save(log[(log.unit >= 3) & (log.time <= 50)], "today.csv")
    run("import log.csv fleet")
    assert run("train fleet model --limit shake=7")["failures"] == 3
    run("score model today.csv table")
    truth = 6 / pace[3:] - 50
    assert rmse(latest("table"), truth) < 0.3 * truth.std()
    assert (rulray.load_model("model").predict(log[log.unit >= 3]).rul == 0).all()  # all are past the limit
    assert run("evaluate model fleet")["failures"] == 3
    assert "no unit's Shake has risen to 70" in run.error("train fleet other --limit shake=70")
    assert "is not a sensor" in run.error("train fleet other --limit noise=7")


def test_no_failure_gives_a_ranking_and_no_rul(run):
    save(RUNNING.readings, "days/date=2026-03-01/rows.csv")
    run("import days fleet --settings speed,load")
    assert "leaves RUL empty" in run.text("train fleet model")
    assert "have left their normal behaviour: " in run.text(
        "nightly model days table --date 2026-03-01 --horizon 500"
    )
    rows, truth = latest("table"), RUNNING.truth
    assert rows[["rul", "rul_low", "rul_high", "failure_probability"]].isna().all(axis=None)
    worst, sound = rows["rank"] <= 10, truth.life - truth.rul < truth.onset
    assert truth.rul[worst].max() < truth.rul.median() and rows.health[sound].median() > 0.97
    assert (rows.onset - truth.onset)[worst].abs().median() < 0.2 * LIFE
    assert (rows.top_sensors.str.split(", ").str[0] == truth.sensor)[worst].mean() >= 0.7

    plan = run("plan table plan.csv")
    assert (
        set(plan["check"]) == set(rows.unit[rows.alert]) and len(plan["no_estimate"]) == (~rows.alert).sum()
    )
    assert list(pd.read_csv("plan.csv").unit[:10]) == list(rows.nsmallest(10, "rank").unit)
    assert "no RUL to measure" in run.error("evaluate model fleet")


def test_pretraining_that_is_resumed_ends_the_same(tmp_path):
    straight, resumed = (Pretraining(0, 3, torch.device("cpu")) for _ in range(2))
    losses = straight.run(workers=0)
    next(losses)
    straight.save(tmp_path / "checkpoint")
    resumed.restore(tmp_path / "checkpoint")
    assert list(resumed.run(workers=0)) == list(losses)
    torch.testing.assert_close(resumed.network.state_dict(), straight.network.state_dict(), atol=0, rtol=0)
