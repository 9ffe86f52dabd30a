"""The compiled pass, against plain NumPy and pandas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pumps import COLUMNS, lives_of, tracker_for
from rulray.features import kernel
from rulray.features.covariates import Covariates
from rulray.features.encoding import encode, fit_encoding
from rulray.features.inputs import InputLayout
from rulray.features.state import Filters
from rulray.fleet.rows import Columns
from rulray.fleet.simulator import simulate
from rulray.models.legacy.limits import StoredLimits
from rulray.models.legacy.scaling import StoredScaler

ONE = Columns(("x",))


@pytest.fixture(scope="module")
def tracker():
    tracker = tracker_for(simulate(20, life=100).readings)
    limits = replace(
        tracker.limits, step=tracker.limits.step / 3, shift=np.full_like(tracker.limits.shift, 0.3)
    )
    return replace(tracker, limits=limits, filters=replace(tracker.filters, window=5, smoothing=0.4))


def faulty(seed):
    """With frozen stretches, zeros, markers, blanks, leaps and missing rows."""
    random, frame = np.random.default_rng(seed), simulate(5, seed, life=100).readings
    values = frame[list(COLUMNS.sensors)].to_numpy(copy=True)
    for row in random.integers(0, len(values), 40):
        where = slice(row, row + random.integers(1, 14)), random.choice([slice(None), random.integers(7)])
        values[where] = [values[row, where[1]], 0, -9999, np.nan, values[where] * 1.15][random.integers(5)]
    frame[list(COLUMNS.sensors)] = values
    return lives_of(frame.sample(frac=0.9, random_state=seed).sort_index())


def of_one(values, time=None):
    return lives_of(pd.DataFrame({"unit": "a", "time": time or range(len(values)), "x": values}), columns=ONE)


def plain_tracker(filters):
    """For one sensor that may read anything, with the identity as its scale near 0."""
    frame = pd.DataFrame({"unit": "a", "time": range(400), "x": np.tile([-1.0, 1, 0, 0.5, -0.5], 80)})
    tracker = tracker_for(frame, ONE)
    scaler, wide = (
        replace(tracker.scaler, mean=np.zeros((1, 1)), scale=np.ones((1, 1))),
        np.array([[-1e5], [1e5]]),
    )
    limits = replace(tracker.limits, seen=wide, step=wide[1], shift=0 * wide, repeats=np.zeros(1))
    limits = replace(limits, compression=np.array([[0], [100], [100.0]]))
    return replace(tracker, scaler=scaler, limits=limits, filters=filters)


@given(st.integers(0, 10**6))
def test_it_sets_aside_what_the_plain_rules_do(tracker, seed):
    limits = {
        name: value
        for name, value in vars(tracker.limits).items()
        if name in StoredLimits.__dataclass_fields__
    }
    own = {name: getattr(tracker.scaler, name) for name in tracker.scaler.__dataclass_fields__}
    plain = StoredScaler(
        **own, can_stick=None, precision=None, low=None, high=None, compression=tracker.limits.compression,
        limits=StoredLimits(**limits),
    )  # fmt: skip
    lives = faulty(seed)
    measured, expected = tracker.measure(lives), plain.transform(lives)
    np.testing.assert_array_equal(measured.flags & ~np.uint8(kernel.UNLOGGED), expected.flags)
    np.testing.assert_allclose(measured.z, np.where(expected.flags & 1, np.nan, expected.read), atol=1e-6)


@given(st.integers(0, 10**6))
def test_a_history_advanced_in_pieces_ends_in_the_very_same_state(tracker, seed):
    lives = faulty(seed)
    cut = np.random.default_rng(seed).integers(1, lives.lengths)
    rest = lives.pieces(slice(None), np.flatnonzero(lives.position >= cut[lives.life]), lives.lengths - cut)
    resumed = tracker.advance(rest, rest.last, tracker.advance(lives, lives.offsets[:-1] + cut - 1))
    for pieces, whole in zip(resumed, tracker.advance(lives, np.arange(len(lives.time))).take(lives.last)):
        np.testing.assert_array_equal(pieces, whole)


def test_a_sensor_has_the_same_state_in_any_lane():
    values = np.random.default_rng(0).normal(size=(300, 3)).cumsum(0)
    frame = pd.DataFrame(np.tile(values, 12)).add_prefix("s").assign(unit="a", time=range(300))
    columns = Columns(tuple(frame.columns[:36]))
    state = tracker_for(frame, columns).advance(lives_of(frame, columns=columns), np.array([5, 299]))
    assert len(np.unique(state.sensors[1, :, kernel.MEANS])) == 3
    np.testing.assert_array_equal(state.sensors[:, 3:], state.sensors[:, :-3])


def test_a_counter_at_rest_reads_the_same_however_long_its_life_goes_on():
    frame = pd.DataFrame({"unit": np.repeat(np.arange(40), 20), "time": np.tile(np.arange(20), 40), "x": 0.0})
    tracker = tracker_for(frame.assign(x=(frame.time > 12) * frame.unit * frame.time), ONE)
    state = tracker.advance(of_one([7.0] * 203), np.arange(203))
    assert (
        len(np.unique(state.sensors[:, 0, kernel.MEANS :])) == 1
        and not state.sensors[:, 0, kernel.ROUGHNESS].any()
    )


def test_the_means_and_the_window_equal_those_of_pandas():
    x, lags = pd.Series(np.random.default_rng(0).normal(size=300)), np.geomspace(0.5, 20, kernel.FILTERS)
    state = plain_tracker(Filters(lags, 10, 4, 0.4)).advance(of_one(x), np.array([1, 9, 299]))
    means = state.sensors[:, 0, kernel.MEANS :]
    np.testing.assert_allclose(
        means[2], [x.ewm(com=lag, adjust=False).mean()[299] for lag in lags], atol=2e-4
    )
    assert means[1, -1] == pytest.approx(x[:10].mean(), abs=2e-4) == state.sensors[2, 0, kernel.BASELINE]
    smoothed = x.ewm(alpha=0.4, adjust=False).mean()
    np.testing.assert_allclose(
        state.window[[0, 2], 0], [[np.nan, np.nan, *smoothed[:2]], smoothed[-4:]], atol=2e-4
    )


def test_a_value_after_a_gap_counts_for_the_whole_gap():
    tracker = plain_tracker(Filters(np.full(kernel.FILTERS, 10.0)))
    for lives in (of_one([0.0] * 50 + [np.nan] * 9 + [1]), of_one([0.0] * 50 + [1], [*range(50), 59])):
        assert tracker.advance(lives, lives.last).sensors[0, 0, kernel.MEANS] == pytest.approx(0.5, abs=1e-3)


def test_the_inputs_give_back_the_means_and_are_empty_for_a_sensor_never_read(tracker):
    frame, sensors = simulate(2, life=100).readings.assign(flow=np.nan), tracker.scaler.columns.sensors
    lives, layout = lives_of(frame), InputLayout(sensors, tuple(range(len(sensors))), Covariates())
    state = tracker.advance(lives, lives.last)
    inputs = layout.inputs(state, lives, lives.last)
    assert {name.split(" of ")[1] for name in np.array(layout.names)[np.isnan(inputs[0])]} == {"flow"}
    means, baseline, _ = layout.means(inputs)
    np.testing.assert_allclose(means[:, :, 0], state.sensors[:, 0, kernel.MEANS :], atol=1e-5)
    np.testing.assert_allclose(baseline[:, 0], state.sensors[:, 0, kernel.BASELINE], atol=1e-5)


def test_an_encoding_ranks_usual_values_and_still_tells_apart_far_greater_ones():
    seen = np.random.default_rng(0).lognormal(size=(5000, 1)).astype("f4")
    asked = np.float32([*np.quantile(seen, [0.1, 0.5, 0.9]), 100, 300, np.nan])[:, None]
    rank, log = encode(asked, fit_encoding(seen))[:, 0, :2].T
    np.testing.assert_allclose(rank[:3], np.array([-0.4, 0, 0.4]) * 12**0.5, atol=0.05)
    assert rank[3] == rank[4] and (np.diff(log[:5]) > 0).all() and rank[5] == log[5] == 0
