"""The judge and the age curve, against other libraries and worked cases."""

import math

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter, PiecewiseExponentialFitter
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import rulray
from pumps import trained
from rulray.fleet.simulator import SENSORS, simulate
from rulray.models.age import AgeCurve
from rulray.models.judge import Outcomes, horizons_up_to, ranking

HORIZONS = horizons_up_to(100)


def outcomes_of(life, watched=np.inf):
    return Outcomes(np.arange(len(life)), np.minimum(life, watched), life <= watched, np.ones(len(life)))


def exponential(means):
    return 1 - np.exp(-HORIZONS / np.asarray(means, float)[:, None])


def test_ranking_equals_scikit_learn():
    random = np.random.default_rng(0)
    chance = random.random(500).round(1)
    fails = random.random(500) < chance
    expected = roc_auc_score(fails, chance), average_precision_score(fails, chance)
    assert list(ranking(chance, fails).values()) == pytest.approx(expected)


def test_with_every_end_seen_the_log_loss_equals_scikit_learns():
    means = np.random.default_rng(0).uniform(30, 90, 400)
    life, risks = np.random.default_rng(1).exponential(means), exponential(means)
    expected = log_loss(np.searchsorted(HORIZONS, life), np.diff(risks, prepend=0, append=1), labels=range(9))
    assert outcomes_of(life).log_loss(risks, HORIZONS) == pytest.approx(expected, rel=1e-4)


def test_a_survivor_is_charged_the_cumulative_hazard_that_lifelines_gives():
    life, watched = (
        np.random.default_rng(0).weibull(2, 600) * 60,
        np.random.default_rng(1).uniform(1, 100, 600),
    )
    outcomes = outcomes_of(life, watched)
    fitted = PiecewiseExponentialFitter(HORIZONS[2:-2]).fit(outcomes.to_end, outcomes.failed)
    risks = np.tile(1 - fitted.survival_function_at_times(HORIZONS), (600, 1))
    expected = fitted.cumulative_hazard_at_times(outcomes.to_end[~outcomes.failed])
    np.testing.assert_allclose(outcomes.surprise(risks, HORIZONS)[~outcomes.failed], expected, atol=1e-3)


def test_the_observed_risk_and_the_age_curve_equal_lifelines_kaplan_meier():
    life, watched = (
        np.random.default_rng(0).weibull(2, 5000) * 600,
        np.random.default_rng(1).uniform(1, 1000, 5000),
    )
    outcomes = outcomes_of(life, watched)
    alive = KaplanMeierFitter().fit(outcomes.to_end, outcomes.failed).predict([300.0, 500]).to_numpy()
    assert outcomes.at_horizon(life * 0, 300)["observed_risk"] == pytest.approx(1 - alive[0], rel=1e-6)
    curve = AgeCurve.fit(outcomes.to_end, outcomes.failed)
    assert curve.chance_within(np.array([300.0]), np.array([200.0]))[0, 0] == pytest.approx(
        1 - alive[1] / alive[0], rel=0.03
    )


def test_censoring_biases_neither_the_observed_risk_nor_the_brier_score():
    outcomes, true = (
        outcomes_of(*np.random.default_rng(0).exponential([[100], [20]], (2, 200_000))),
        1 - math.exp(-0.3),
    )
    found = outcomes.at_horizon(np.full(200_000, true), 30)
    assert (found["observed_risk"], found["brier"]) == pytest.approx((true, true * (1 - true)), rel=0.02)


@pytest.mark.parametrize("watched", [np.inf, 20, "random"])
def test_the_true_curve_wins_however_lives_are_cut_short(watched):
    random = np.random.default_rng(0)
    outcomes = outcomes_of(
        random.exponential(80, 50_000), random.uniform(0, 60, 50_000) if watched == "random" else watched
    )
    losses = {
        mean: outcomes.log_loss(exponential(np.full(50_000, mean)), HORIZONS)
        for mean in (60, 70, 80, 92, 110)
    }
    assert min(losses, key=losses.get) == 80


def test_a_gain_is_clear_only_with_enough_lives_behind_it():
    def gain(lives, copies):
        means = np.random.default_rng(0).choice([15, 150], lives)
        outcomes = outcomes_of(np.random.default_rng(1).exponential(means))[np.tile(np.arange(lives), copies)]
        return outcomes.gain(
            exponential(np.tile(means, copies)), exponential(np.full(lives * copies, 70)), HORIZONS
        )

    assert gain(300, 1).is_clear and not gain(4, 1).is_clear
    assert gain(4, 100) == pytest.approx(gain(4, 1))


def test_the_age_curve_counts_survivors_and_goes_on_beyond_the_longest_life():
    random = np.random.default_rng(0)
    life, watched = random.exponential(100, 20_000), random.uniform(0, 200, 20_000)
    curve = AgeCurve.fit(np.minimum(life, watched), life < watched)
    np.testing.assert_allclose(
        curve.chance_within(np.array([10, 90, 500]), np.array([50])), 1 - np.exp(-0.5), rtol=0.12
    )


def test_one_failure_on_the_last_evening_does_not_doom_a_fleet_of_one_age():
    span = np.r_[np.linspace(20, 190, 10), 200.99, np.full(300, 200.0)]
    curve = AgeCurve.fit(span, np.arange(len(span)) < 11)
    assert (
        curve.chance_within(np.array([200.0]), np.array([30]))[0, 0] < 0.03
    )  # 11 of 311 failed in 200 steps


def test_train_and_evaluate_agree_that_noise_adds_nothing_in_a_plant_that_services_by_age():
    def plant(seed):
        pumps = simulate(120, seed, life=60, prefix=f"{seed}-")
        frame = pumps.readings[pumps.readings.time <= 58].copy()
        frame[list(SENSORS)] = np.random.default_rng(seed).normal(size=(len(frame), len(SENSORS)))
        ended = np.where(pumps.truth.life <= 58, "failure", "maintenance")
        return frame, pd.DataFrame(
            {"unit": pumps.truth.unit, "time": pumps.truth.life.clip(upper=58), "event": ended}
        )

    model = trained(*plant(1), steps=100)
    assert not model.training["verdict"]["sensors_help"]
    verdict = rulray.evaluate(model, *plant(2))["verdict"]
    assert not verdict["sensors_help"] and "no better than age alone" in verdict["text"]
