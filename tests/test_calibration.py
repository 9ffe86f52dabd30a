import numpy as np
import pytest

from rulray.models.curve import EDGES, curve_of
from rulray.models.judge import Outcomes
from rulray.training.calibrating import calibrate

TIMES, EXPECTED = EDGES[1:], {"network": 0.8, "trees": 0.1, "age": 0.1}


def logistic(centre, scale):
    return 1 / (1 + np.exp((centre[:, None] - TIMES) / scale))


def overconfident(units, seed, serviced=0.0):
    """Each unit's 20 readings err alike, and twice as widely as the network says. The trees are useless."""
    random, unit = np.random.default_rng(seed), np.repeat(np.arange(units), 20)
    point = random.uniform(0.35, 0.65, len(unit))
    truth = (point + random.logistic(0, 0.04, units)[unit]).clip(0.01, 0.99)
    watched = np.where(random.random(units) < serviced, random.uniform(0.2, 0.6, units), 1)[unit]
    curves = {"network": logistic(point, 0.02), "trees": logistic(random.random(len(unit)), 0.05)}
    curves["age"] = logistic(np.full(len(unit), 0.5), 0.07)
    return curves, Outcomes(unit, np.minimum(truth, watched), truth <= watched, np.ones(len(unit)))


@pytest.mark.parametrize("serviced", [0, 0.7])
def test_calibration_makes_an_overconfident_network_cover_new_units_however_many_were_serviced(serviced):
    (curves, new), covered = overconfident(300, 99), []
    for seed in range(6):
        calibration = calibrate(*overconfident(100, seed, serviced), EXPECTED, 100)
        curve = curve_of(calibration.below(curves), EDGES, 0)
        low, high = curve.interval(0)
        covered.append(((low <= new.to_end) & (new.to_end <= high)).mean())
        assert calibration.share("trees") < 0.05 and (np.diff(curve.below) >= 0).all()
        np.testing.assert_allclose(curve.chance_before(low), 0.05)
    assert 0.86 < np.mean(covered) < 0.95


def test_survivors_bring_an_alarmist_network_down_to_the_true_risk():
    random = np.random.default_rng(0)
    life, watched = random.exponential(5, 4000), random.random(4000)
    curves = {"network": np.tile(1 - np.exp(-2 * TIMES), (4000, 1))}
    outcomes = Outcomes(np.arange(4000), np.minimum(life, watched), life < watched, np.ones(4000))
    curve = curve_of(calibrate(curves, outcomes, {"network": 1}, 400).below(curves), EDGES, 0)
    for ahead in (0.1, 0.7):
        assert curve.chance_before(ahead)[0] == pytest.approx(1 - np.exp(-ahead / 5), rel=0.2)
