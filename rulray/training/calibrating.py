"""Choosing, on units that no estimator learnt from, how far to believe each and how wide the curve must be."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor

from rulray.core.threads import in_threads
from rulray.models.calibration import IN_CACHE, Calibration, along_time, blur_matrix, log_odds, pooled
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
    index = np.minimum(place, BINS - 1).astype(int)
    edges, inside = (
        torch.from_numpy(np.maximum(index[:, None] + [-1, 0], 0)),
        torch.from_numpy(place - index).float(),
    )
    weight = torch.from_numpy(outcomes.weight / (outcomes.weight @ outcomes.failed + 1e-9)).float()
    failed = torch.from_numpy(outcomes.failed & (outcomes.to_end < 1))
    batches = [slice(first, first + IN_CACHE) for first in range(0, len(place), IN_CACHE)]
    start = np.concatenate([np.repeat(list(expected.values()), 2), np.zeros(4)])
    # A weight may stray further than the others, but hardly further for the present than for the cap.
    firmness = FIRMNESS / max(outcomes.failures, 1)

    def numbers(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return x[: 2 * count].view(count, 2), x[-4:-2], x.new_tensor(BLURS) * x[-2:].exp()

    @torch.enable_grad()
    def surprise(shared: tuple[Tensor, ...], some: slice) -> tuple[Tensor, ...]:
        """Minus the log-likelihood of a batch, and its gradients."""
        own = [tensor.detach().requires_grad_() for tensor in shared]
        below = pooled([each[some] for each in odds], *own)
        before, after = below.gather(1, edges[some]).T
        before = before * (edges[some, 1] > 0)
        chance = torch.where(failed[some], after - before, 1 - torch.lerp(before, after, inside[some]))
        total = -(chance.clamp(min=0) + LEAST_CHANCE / BINS).log() @ weight[some]
        return total.detach(), *torch.autograd.grad(total, own)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        x = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        weights, bias, blurs = numbers(x)
        shared = along_time(weights), along_time(bias), blur_matrix(*blurs)
        value, *gradients = (
            torch.stack(each).sum(0) for each in zip(*in_threads(partial(surprise, shared), batches))
        )
        away = x - x.new_tensor(start)
        prior = (
            away[:-4].square().sum()
            + 4 * weights.diff().square().sum()
            + bias.square().sum()
            + 0.2 * away[-2:].square().sum()
        )
        torch.autograd.backward([firmness * prior, *shared], [None, *gradients])
        return float(value + firmness * prior.detach()), np.asarray(x.grad, float)

    bounds = [(0, 3)] * (2 * count) + [(-5, 5)] * 2 + [(-4, 3)] * 2
    found = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": ITERATIONS}
    ).x
    weights, bias, blurs = (values.tolist() for values in numbers(torch.from_numpy(found)))
    used = {name: (near, far) for name, (near, far) in zip(expected, weights) if near + far > 0}
    return Calibration(used or {"age": (1.0, 1.0)}, (bias[0], bias[1]), blurs[0], blurs[1], units)
