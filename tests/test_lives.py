import numpy as np
import pandas as pd
import pytest

from pumps import rows_of
from rulray import RulrayError
from rulray.fleet import cutting
from rulray.fleet.clock import DAY, Clock, parse_length, usual_step
from rulray.fleet.cutting import Cutter
from rulray.fleet.events import NO_EVENTS, Events
from rulray.fleet.rows import Columns
from rulray.readers.events import events_from_frame
from rulray.readers.layout import Layout

ONE = Columns(("x",))
HOUR = DAY / 24


def cut(time, clock=None, events=None, columns=ONE, **values):
    clock = clock or Clock()
    frame = pd.DataFrame({"unit": "a", "time": time, "x": np.arange(len(time), dtype=float)} | values)
    known = NO_EVENTS
    if events:
        table = events_from_frame(
            pd.DataFrame({"unit": "a", "time": list(events), "event": list(events.values())}), Layout()
        )
        known = Events.from_table(table, clock, None, "events")
    return Cutter(columns, clock, known).cut(rows_of(frame, columns, clock.kind))


def test_events_cut_a_log_into_failed_and_censored_lives():
    lives = cut([1, 2, 3, 6, 7, 8, 9], events={4: "failure", 7: "maintenance"})
    assert lives.lengths.tolist() == [3, 2, 2]
    assert lives.failed.tolist() == [True, False, False]
    assert lives.current.tolist() == [False, False, True]
    assert lives.remaining.tolist() == [3, 2, 1, 1, 0, 1, 0]
    assert lives.age.tolist() == [0, 1, 2, 0, 1, 0, 1]


def test_a_unit_with_no_reading_since_its_repair_keeps_a_blank_current_life():
    lives = cut([1, 2], events={2: "failure"})
    assert lives.blank.tolist() == lives.current.tolist() == [False, True]
    assert np.isnan(lives.values(["x"])[0, -1])


def test_gaps_in_cycles_are_use_and_long_gaps_in_timestamps_are_idle():
    assert cut([1, 2, 12]).age.tolist() == [0, 1, 11]
    days = pd.to_datetime(["2026-01-01", "2026-01-02", "2026-01-04", "2026-02-01"])
    assert cut(days, Clock("local", DAY, DAY, idle_after=2.5)).age.tolist() == [0, 1, 3, 4]


def test_rows_logged_while_idle_use_up_no_life():
    columns = Columns(("x",), running="state", categories=("state",))
    lives = cut(
        [1, 2, 3, 4, 5], Clock(idle_after=1.5), columns=columns, state=["on", "OFF", "Idle", "on", "off"]
    )
    assert (lives.age.tolist(), lives.values(["x"]).tolist(), lives.last_seen.tolist()) == (
        [0, 1],
        [[0, 3]],
        [5],
    )


def test_readings_on_the_day_of_an_event_without_a_time_belong_to_neither_life():
    hours = pd.date_range("2026-01-01 01:00", periods=6, freq="12h")
    lives = cut(hours, Clock("local", 12 * HOUR, 12 * HOUR), events={"2026-01-02": "failure"})
    assert lives.values(["x"]).tolist() == [[0, 1, 4, 5]]


def test_repeats_fill_each_other_and_disagreements_are_marked():
    lives = cut([2, 1, 1, 2, 3], x=[5.0, np.nan, 4.0, 6.0, 7.0])
    np.testing.assert_array_equal(lives.values(["x"]), [[4, np.nan, 7]])
    assert lives.conflict.tolist() == [False, True, False]


def test_resampling_equals_pandas():
    time = pd.Timestamp("2026-01-01") + pd.to_timedelta(
        np.cumsum(np.random.default_rng(0).integers(1, 50, 200)), "min"
    )
    expected = pd.Series(np.arange(200.0), time).resample("h").mean().dropna()
    expected.iloc[-1] = np.arange(200.0)[time > time[-1] - pd.Timedelta(hours=1)].mean()
    np.testing.assert_allclose(
        cut(time, Clock("local", HOUR, HOUR, resample=True)).values(["x"])[0], expected
    )


def test_a_jittery_logger_has_a_round_step():
    assert usual_step(np.array([0.99, 0.995, 1.02, 48]) * HOUR, np.ones(4), "local") == HOUR


@pytest.mark.parametrize(
    ("text", "hours"), [("1h", 1), ("days", 24), ("2d", 48), ("15min", 0.25), ("1D", 24)]
)
def test_lengths_of_time(text, hours):
    assert parse_length(text, "local", "--resample") == hours * HOUR


def test_too_many_rows_for_a_unit_are_refused(monkeypatch):
    monkeypatch.setattr(cutting, "MAX_ROWS_PER_UNIT", 3)
    with pytest.raises(RulrayError, match="Unit a has 4 rows, and the limit is 3"):
        cut([1, 2, 3, 4])


def test_the_time_between_the_last_reading_and_a_failure_is_life():
    daily, days = Clock("local", DAY, DAY, idle_after=2.5), pd.date_range("2026-01-01", periods=10)
    failure = {"2026-02-09 00:00:01": "failure"}
    assert cut(days, daily, failure).after[0] == pytest.approx(30, abs=0.01)
    # A unit that runs one day in two has used half of it, and one that was seen standing has used none.
    assert cut(days[[0, 1, 2, 3, 9]], daily, failure).after[0] == pytest.approx(15, abs=0.01)
    assert cut(days, daily, failure, Columns(("x",), running="on"), on=[1.0] * 9 + [0]).after[0] == 1


def test_booked_maintenance_does_not_lengthen_a_life():
    lives = cut([1, 2, 3], events={500: "maintenance"})
    assert lives.span.tolist() == [2] and lives.current.all()
