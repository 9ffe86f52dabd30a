"""Why a risk moved, sensor by sensor."""

from pathlib import Path

import pandas as pd
import pytest

import rulray
from pumps import assert_same, save, trained
from rulray.fleet.simulator import FAULTS, simulate

FIRST, SECOND = "2026-03-01", "2026-03-08"
pytestmark = pytest.mark.usefixtures("run")  # for its working folder


@pytest.fixture(scope="module")
def wearing():
    """The logs up to 24 and up to 6 cycles before each pump fails, and the truth."""
    fleet = simulate(20, seed=5, life=60)
    left = fleet.readings.groupby("unit").time.transform("max") - fleet.readings.time
    return fleet.readings[left >= 24], fleet.readings[left >= 6], fleet.truth.set_index("unit")


def changes(table="table"):
    return pd.read_csv(f"{table}/date={SECOND}/_changes.csv").drop_duplicates("unit").set_index("unit")


def two_nights(model, before, after, later_model=None, events=None, **options):
    rulray.score(model, before, "table", date=FIRST, **options)
    rulray.score(later_model or model, after, "table", date=SECOND, events=events, **options)
    return changes()


@pytest.mark.parametrize("horizon", [None, 8])
def test_the_change_goes_to_the_sensors_that_the_fault_moves(model, wearing, horizon):
    before, after, truth = wearing
    listed = two_nights(model, before, after, horizon=horizon).query("risk > 0.1")
    shares = listed.filter(like="by_")
    assert len(listed) >= 15
    assert shares.sum(axis=1).to_numpy() == pytest.approx(listed.risk - listed.previous_risk, abs=1e-3)
    first = listed.why.str.extract(r"^(\w+) \+\d+ points")[0]
    assert all(sensor in FAULTS[truth.fault[unit]] for unit, sensor in first.items())
    assert not listed.why.str.contains("its sensors").any()
    assert listed.why.str.count("points").median() >= 2


def test_a_new_model_gets_what_it_would_have_changed_last_night(model, wearing):
    _, after, _ = wearing
    before = after[after.time <= after.groupby("unit").time.transform("max") - 4]
    other = trained(simulate(30, seed=8, life=45).readings, cap=40, steps=200)
    listed = two_nights(model, before, after, other, horizon=8).dropna(subset="why")
    old, new = (
        own.predict(before, horizon=8).set_index("unit").failure_probability for own in (model, other)
    )
    assert listed.by_new_model.abs().max() > 0.02 and listed.by_sensors.max() > 0.1
    assert listed.by_new_model.to_numpy() == pytest.approx((new - old)[listed.index], abs=2e-3)


def test_a_dead_sensor_counts_as_lost_data_beside_the_sound_ones(model, wearing):
    before, after, _ = wearing
    after = after.assign(flow=after.flow.where(after.index.isin(before.index)))
    listed = two_nights(model, before, after, horizon=8).query("risk > 0.3")
    assert len(listed) and not listed.why.str.contains("flow").any()
    assert (listed.by_sensors > 0.1).all() and (listed.by_lost_data != 0).any()


def test_a_repair_is_a_work_order_though_the_age_goes_on(model, wearing):
    before, after, _ = wearing
    orders = (before.groupby("unit").time.max() + 2).reset_index().assign(event="repair")
    listed = two_nights(model, before, after, events=orders, horizon=8).query("risk > 0.1")
    assert len(listed) and (listed.by_work_order != 0).all() and (listed.by_sensors == 0).all()


def test_a_night_that_reads_only_new_files_gives_the_same_causes(model, wearing):
    before, after, _ = wearing
    for day, rows in ((FIRST, before), (SECOND, after.drop(before.index))):
        save(rows, f"logs/date={day}/rows.parquet")
        run = rulray.nightly(model, "logs", "nights", date=day, horizon=8).attrs["run"]
        rulray.score(model, "logs", "table", date=day, horizon=8)
    assert run["inputs"]["rebuilt"] is None and changes().why.str.contains("seal_leak").any()
    assert_same(changes("nights"), changes())

    for since, is_told in ((FIRST, True), (None, False)):
        rulray.report(model, "logs", "page.html", date="2026-03-09", since=since)
        assert ("seal_leak +" in Path("page.html").read_text()) == is_told
    with pytest.raises(rulray.RulrayError, match="earlier day"):
        rulray.report(model, "logs", "week.html", date=SECOND, since=SECOND)
