"""Choosing, on units that no estimator learnt from, how far to believe each and how wide the curve must be."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from rulray.models.calibration import Calibration, along_time, blur_matrix, log_odds, pooled
from rulray.models.curve import BINS, EDGES
from rulray.models.judge import LEAST_CHANCE, Outcomes

FIRMNESS = 1.0  # failures that the expected numbers count for
BLURS = (0.05, 0.02)  # expected, of `Calibration.far` and `least`
ITERATIONS = 25


@torch.enable_grad()
def calibrate(
    curves: dict[str, np.ndarray], outcomes: Outcomes, expected: dict[str, float], units: int
) -> Calibration:
    """The numbers with the greatest censored likelihood. With few failures they stay near the `expected` weights.

    `curves` are each estimator's [readings, BINS], and the outcomes' times are shares of the cap.
    """
    from scipy.optimize import minimize  # slow to load

    odds, count = [log_odds(curves[name]) for name in expected], len(expected)
    place = np.interp(outcomes.to_end, EDGES, np.arange(BINS + 1))
    index = torch.from_numpy(np.minimum(place, BINS - 1).astype(int))[:, None]
    inside, weight = torch.from_numpy(place).float() - index[:, 0], torch.from_numpy(outcomes.weight).float()
    failed = torch.from_numpy(outcomes.failed & (outcomes.to_end < 1))
    start = np.concatenate([np.repeat(list(expected.values()), 2), np.zeros(4)])
    # A weight may stray further than the others, but hardly further for the present than for the cap.
    firmness = FIRMNESS / max(outcomes.failures, 1)

    def numbers(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return x[: 2 * count].view(count, 2), x[-4:-2], x.new_tensor(BLURS) * x[-2:].exp()

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        x = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        weights, bias, blurs = numbers(x)
        below = torch.nn.functional.pad(
            pooled(odds, along_time(weights), along_time(bias), blur_matrix(*blurs)), (1, 0)
        )
        before, after = below.gather(1, index)[:, 0], below.gather(1, index + 1)[:, 0]
        chance = torch.where(failed, after - before, 1 - torch.lerp(before, after, inside))
        surprise = (
            -(chance.clamp(min=0) + LEAST_CHANCE / BINS).log()
            @ weight
            / (weight @ torch.from_numpy(outcomes.failed).float() + 1e-9)
        )
        away = x - x.new_tensor(start)
        prior = (
            away[:-4].square().sum()
            + 4 * weights.diff().square().sum()
            + bias.square().sum()
            + 0.2 * away[-2:].square().sum()
        )
        total = surprise + firmness * prior
        total.backward()
        return total.item(), np.asarray(x.grad, float)

    bounds = [(0, 3)] * (2 * count) + [(-5, 5)] * 2 + [(-4, 3)] * 2
    found = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": ITERATIONS}
    ).x
    weights, bias, blurs = (values.tolist() for values in numbers(torch.from_numpy(found)))
    used = {name: (near, far) for name, (near, far) in zip(expected, weights) if near + far > 0}
    return Calibration(used or {"age": (1.0, 1.0)}, (bias[0], bias[1]), blurs[0], blurs[1], units)
