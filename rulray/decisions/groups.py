"""Which makes or sites last longer: ratios of lives from one Weibull fit to all facts together."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rulray.core.errors import some
from rulray.fleet.records import plain_names
from rulray.models.weibull import Weibull

SURE = 1.645  # standard errors on each side of a 90% range
CHANCE = 0.05  # that any useless fact is said to matter
MOST_NUMBERS, MOST_GROUPS, FEWEST_LIVES = 8, 30, 3
MOST_FACTS, MOST_COLUMNS = 20, 120


def compare_groups(lives: pd.DataFrame, facts: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """For each fact, how long its groups last beside each other.

    A group is set against the one with most failures, and a number's upper quartile against its lower.
    """
    columns: dict[str, tuple[str, pd.DataFrame]] = {}
    found: dict[str, dict[str, Any]] = {}
    for name in facts:
        reference, own = _columns(facts[name], lives.failed)
        used = sum(other.shape[1] for _, other in columns.values())
        if not own.shape[1]:
            found[name] = {"text": f"{name} does not sort the lives into groups."}
        elif len(columns) >= MOST_FACTS or used + own.shape[1] > min(MOST_COLUMNS, lives.failed.sum() / 2):
            found[name] = {"text": f"{name} was not compared: there are too many groups for these failures."}
        else:
            columns[name] = reference, own

    def fitted(without: str | None = None) -> Weibull:
        blocks = [own.to_numpy(float) for name, (_, own) in columns.items() if name != without]
        return Weibull.fit(lives, np.hstack(blocks) if blocks else None)

    whole, first, compared = fitted(), 2, dict[str, dict[str, Any]]()
    for name, (reference, own) in columns.items():
        without = fitted(name)
        luck = special.chdtrc(own.shape[1], max(2 * (whole.log_likelihood - without.log_likelihood), 0))
        groups = {label: _ratio(whole, first + n, lives, own[label]) for n, label in enumerate(own)}
        first, matters = first + own.shape[1], bool(luck < CHANCE / len(columns))
        compared[name] = {"matters": matters, "chance": float(luck), "against": reference, "groups": groups}
        compared[name]["text"] = _words(name, reference, groups, matters)
    return dict(sorted(compared.items(), key=lambda item: item[1]["chance"])) | found


def _columns(values: pd.Series, failed: pd.Series) -> tuple[str, pd.DataFrame]:
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > MOST_NUMBERS:
        values = values.where(np.isfinite(values))
        low, high = values.quantile([0.25, 0.75])
        low, high = (low, high) if high > low else (values.min(), values.max())
        return f"{low:.4g}", ((values.fillna(values.mean()) - low) / (high - low)).to_frame(f"{high:.4g}")
    alike = plain_names(values)
    shown = alike if pd.api.types.is_numeric_dtype(values) else values.groupby(alike).transform("first")
    counts = (shown := shown.fillna("unknown")).value_counts()
    shown = shown.where(shown.isin(counts[counts >= FEWEST_LIVES].index[:MOST_GROUPS]), "others")
    reference = str(failed.groupby(shown).sum().idxmax())
    return reference, pd.get_dummies(shown).drop(columns=reference)


def _ratio(fit: Weibull, index: int, lives: pd.DataFrame, column: pd.Series) -> dict[str, float]:
    stretch, error = fit.log_stretch(index)
    ratios = np.exp(np.minimum(stretch + SURE * error * np.array([0, -1, 1]), 99))
    own = lives[column] if column.dtype == bool else lives
    if not own.failed.any():  # where 3 failures are expected, none comes once in twenty times
        expected = (fit.hazard((own.entry + own.span).to_numpy()) - fit.hazard(own.entry.to_numpy())).sum()
        ratios = np.array([math.inf, (expected / 3) ** (1 / fit.shape), math.inf])
    counts = {"lives": len(own), "failures": int(own.failed.sum())}
    return counts | dict(zip(("ratio", "ratio_low", "ratio_high"), ratios.tolist()))


def _words(name: str, reference: str, groups: dict[str, dict[str, float]], matters: bool) -> str:
    if not matters:
        return f"The differences by {name} could be chance."
    clear = {label: own for label, own in groups.items() if not own["ratio_low"] <= 1 <= own["ratio_high"]}
    said = [
        "{} lasts {ratio:.3g} times as long ({ratio_low:.3g} to {ratio_high:.3g})".format(label, **own)
        if own["failures"]
        else f"{label} never failed"
        for label, own in sorted(clear.items(), key=lambda item: item[1]["ratio"])
    ]
    said += (
        [f"for {some(unclear)} it could be chance"]
        if (unclear := [g for g in groups if g not in clear])
        else []
    )
    return f"{name} matters. Against {reference}: {'; '.join(said)}."
