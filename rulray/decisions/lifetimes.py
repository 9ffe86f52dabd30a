"""What the lives of one part say: how it ages, and at what age to replace it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rulray.decisions.costs import Costs
from rulray.decisions.groups import SURE, compare_groups
from rulray.features.lifetimes import survival
from rulray.models.age import AgeCurve
from rulray.models.weibull import Weibull

FEWEST_FAILURES, FEWEST_OF_A_MODE = 2, 5
DRAWS, POINTS, SHOWN = 100, 3000, 200
BAD_LUCK, BAD_GAP = 0.01, 0.1  # a fit is bad if it misplaces this share of the failures, and not by luck
PATTERNS = {
    "early": "Failures come early: the risk falls with age",
    "random": "Failures come at random, as far as these lives show: age does not change the risk",
    "wear": "Failures come from wear: the risk rises with age",
}


def study(lives: pd.DataFrame, facts: pd.DataFrame, costs: Costs, unit: str) -> dict[str, Any]:
    """The figures and the words of `lifetimes` for one part.

    `lives` have entry, span, failed and mode, and `facts` a row for each. Every range is a 90% one.
    """
    counts = {"lives": len(lives), "failures": int(lives.failed.sum())}
    if counts["failures"] < FEWEST_FAILURES or not (lives.span > 0).any():
        return counts | {"text": ["Too few failures are on record to say how long it lasts."]}
    # A life that ended as it began lasted less than the shortest that was measured.
    lives = lives.assign(span=lives.span.clip(lower=lives.span[lives.span > 0].min() / 2))
    whole, random = Weibull.fit(lives), np.random.default_rng(0)
    modes = {name: lives.assign(failed=own) for name, own in _modes(lives).items()}
    fits = {name: Weibull.fit(own) for name, own in modes.items()} or {"": whole}
    fitting = _fits(lives, list(fits.values()))
    if fitting:
        ages = _ages(list(fits.values()))
        drawn = zip(*(np.vstack([fit.numbers, fit.draws(4 * DRAWS, random)]) for fit in fits.values()))
        hazards = (np.sum([fit.hazard(ages, x) for fit, x in zip(fits.values(), each)], 0) for each in drawn)
        curves = [AgeCurve(ages, np.exp(-hazard)) for hazard in hazards]
    else:
        step = (lives.entry + lives.span).max() / 1e4
        columns = (lives.span.to_numpy() / step, lives.failed.to_numpy(), lives.entry.to_numpy() / step)
        samples = [
            np.arange(len(lives)),
            *(random.integers(len(lives), size=len(lives)) for _ in range(DRAWS)),
        ]
        smoothed = (AgeCurve.fit(*(column[some] for column in columns)) for some in samples)
        curves = [replace(curve, age=curve.age * step) for curve in smoothed]
    b10 = [float(np.interp(-0.9, -np.append(1, c.alive), np.append(0, c.age), right=np.inf)) for c in curves]
    wears = not fitting or any(_figures(fit)["pattern"] == "wear" for fit in fits.values())
    found = counts | {
        "weibull": _figures(whole) | {"fits": _fits(lives, [whole])},
        "modes": {
            name: _figures(fits[name]) | {"failures": int(own.failed.sum())} for name, own in modes.items()
        },
        "rests_on": "weibull" if fitting else "kaplan_meier",
        **_ranged("b10", b10),
        **_interval(curves, costs, wears),
        "longest": float((lives.entry + lives.span).max()),
        "kaplan_meier": _kaplan_meier(lives),
        "facts": compare_groups(lives, facts),
    }
    return found | {"text": _words(found, costs, unit)}


def _modes(lives: pd.DataFrame) -> dict[str, pd.Series]:
    """For each failure mode, which lives ended in it. For it, the others are censored. None unless two are common."""
    counts = lives["mode"][lives.failed].value_counts()
    mode = lives["mode"].where(
        lives["mode"].map(counts).ge(FEWEST_OF_A_MODE) & (lives["mode"] != ""), "other"
    )
    names = sorted(set(mode[lives.failed]))
    if (mode[lives.failed] == "other").sum() == 1:  # it cannot be fitted, so it joins the commonest
        mode, names = mode.replace("other", counts.index[0]), [name for name in names if name != "other"]
    return {name: lives.failed & (mode == name) for name in names} if len(names) > 1 else {}


def _figures(fit: Weibull) -> dict[str, Any]:
    sides = SURE * np.array([0, -1, 1])
    (stretch, error), spread = fit.log_stretch(1), math.sqrt(fit.covariance[0, 0]) / fit.shape
    shapes, scales = (
        fit.shape * np.exp(sides * spread),
        fit.typical * np.exp(np.minimum(stretch + sides * error, 99)),
    )
    names = (name + end for name in ("shape", "scale") for end in ("", "_low", "_high"))
    pattern = "wear" if shapes[1] > 1 else "early" if shapes[2] < 1 else "random"
    return dict(zip(names, [*shapes, *scales])) | {"pattern": pattern}


def _fits(lives: pd.DataFrame, fits: list[Weibull]) -> bool:
    """Whether the failures fell at the ages where these competing modes expect them."""
    entry, end = lives.entry.to_numpy()[:, None], (lives.entry + lives.span).to_numpy()[:, None]
    ages = end[lives.failed, 0]
    edges = np.unique(np.quantile(ages, np.linspace(0, 1, min(len(ages) // 6, 10) + 1)[1:-1]))
    if (free := len(edges) + 1 - 2 * len(fits)) < 1:
        return True
    inside = np.append(0, [*edges, np.inf]).clip(entry, end)
    expected = np.sum([np.diff(fit.hazard(inside)).sum(0) for fit in fits], 0) + 1e-9
    apart = np.bincount(np.searchsorted(edges, ages), minlength=len(expected)) - expected
    luck = special.chdtrc(free, (apart**2 / expected).sum())
    return bool(luck > BAD_LUCK or np.abs(apart).sum() / 2 < BAD_GAP * len(ages))


def _ages(fits: list[Weibull]) -> np.ndarray:
    """The ages at which curves are drawn, up to where hardly a life is left."""
    far = min(fit.typical * math.exp(min((math.log(30) - fit.numbers[1]) / fit.shape, 30)) for fit in fits)
    return np.asarray(np.geomspace(1e-4 * min(far, fits[0].typical), far, POINTS))


def _ranged(name: str, values: list[float]) -> dict[str, float]:
    """The first value, and the range of the others."""
    low, high = np.quantile(values[1:], [0.05, 0.95], method="nearest")
    return {name: values[0], f"{name}_low": float(low), f"{name}_high": float(high)}


def _interval(curves: list[AgeCurve], costs: Costs, wears: bool) -> dict[str, Any]:
    ages, rates = zip(*map(costs.best_interval, curves))
    at_an_age, never = costs.rates(curves[0])
    # Some age always looks best by luck.
    pays = wears and ages[0] < math.inf and np.isfinite(ages).mean() > 0.75
    shown = np.flatnonzero((at_an_age < 3 * never) & (curves[0].alive > 0.01))
    shown = shown[:: len(shown) // SHOWN + 1]
    return {
        **_ranged("interval", list(ages) if pays else [math.inf] * 2),
        "cost_rate": rates[0] if pays else never,
        "run_to_failure": never,
        "costs": {"age": curves[0].age[shown].tolist(), "rate": at_an_age[shown].tolist()},
    }


def _kaplan_meier(lives: pd.DataFrame) -> dict[str, list[float]]:
    """The survival curve at the ages of failures, or SHOWN of them, with Greenwood's log(-log) range."""
    span, failed, entry = (lives[name].to_numpy() for name in ("span", "failed", "entry"))
    ages, alive = survival(span, failed, entry)
    failures = np.bincount(np.searchsorted(ages, entry + span), failed)
    ages, alive, failures = (values[failures > 0] for values in (ages, alive, failures))
    with np.errstate(all="ignore"):
        share = 1 - alive / np.append(1, alive[:-1])
        error = np.nan_to_num(np.sqrt(np.cumsum(share**2 / (1 - share) / failures)) / -np.log(alive))
    curve = {
        "age": ages,
        "alive": alive,
        "low": alive ** np.exp(SURE * error),
        "high": alive ** np.exp(-SURE * error),
    }
    places = np.append(np.geomspace(1, len(ages), SHOWN // 4), np.linspace(1, len(ages), SHOWN))
    return {
        name: values[np.unique(places.round().astype(int)) - 1].tolist() for name, values in curve.items()
    }


def _words(found: dict[str, Any], costs: Costs, unit: str) -> list[str]:
    def ranged(own: dict[str, Any], name: str, unit: str = "") -> str:
        value, low, high = (f"{float(f'{own[name + end]:.3g}'):,.12g}" for end in ("", "_low", "_high"))
        within = f"at least {low}" if own[f"{name}_high"] == math.inf else f"{low} to {high}"
        return " ".join(filter(None, (value, unit, f"({within})")))

    def fitted(own: dict[str, Any]) -> str:
        return f"Weibull shape {ranged(own, 'shape')}, and scale {ranged(own, 'scale', unit)}"

    weibull = found["weibull"]
    lines = [f"{PATTERNS[weibull['pattern']]}. {fitted(weibull)}."]
    if not weibull["fits"]:
        basis = "a fit for each mode" if found["rests_on"] == "weibull" else "the lives' own curve"
        lines.append(
            f"One Weibull fits badly, as when groups or causes are mixed. What follows rests on {basis}."
        )
    lines += [
        f"Mode {name}: {PATTERNS[own['pattern']]}. {fitted(own)}." for name, own in found["modes"].items()
    ]
    lines.append(
        f"One in ten has failed by {ranged(found, 'b10', unit)}, which is B10."
        if found["b10"] < math.inf
        else "Fewer than one in ten had failed by the greatest age on record."
    )
    given = f"With a failure at {costs.failure:,g} and a service at {costs.service:,g}"
    if found["interval"] == math.inf:
        lines.append(f"{given}, replacing by age would not pay. Run it to failure.")
    else:
        saving = 1 - found["cost_rate"] / found["run_to_failure"]
        lines.append(
            f"{given}, replace it at {ranged(found, 'interval', unit)}. That saves {saving:.0%} of running to failure."
        )
    if any(found["longest"] < found[name] < math.inf for name in ("b10", "interval")):
        lines.append(
            f"No life on record passed {found['longest']:,.4g} {unit}, so greater ages are the fit's guess."
        )
    return lines + [own["text"] for own in found["facts"].values()]
