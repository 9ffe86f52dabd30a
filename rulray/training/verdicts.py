"""What `train` says of a model beside age alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from rulray.models.judge import LEAST_GAIN, Gain

NEVER_FAILED = "Too few failures of this part are on record, so it gets a health and no RUL."


def _verdict(
    text: str, helps: bool | None = None, ours: float | None = None, theirs: float | None = None,
    gain: float | None = None,
) -> dict[str, Any]:  # fmt: skip
    return {"text": text, "sensors_help": helps, "rmse": ours, "rmse_by_age": theirs, "log_loss_gain": gain}


def checked(gain: Gain, ours: float, theirs: float, unit: str) -> dict[str, Any]:
    if gain.share > LEAST_GAIN:
        opening = (
            "The sensors help." if gain.is_clear else "The sensors may help, but it could still be luck."
        )
        text = (
            f"{opening} On held-out units the error in RUL (RMSE) is {ours:,.4g} {unit}, against {theirs:,.4g} "
            f"from age alone, and the error in the chance of failure (log loss) is {gain.share:.0%} lower."
        )
    else:
        text = (
            "The sensors add nothing: on held-out units they do no better than age alone. "
            f"This model therefore answers from age alone, with an error in RUL (RMSE) of {theirs:,.4g} {unit}. "
            "More failures, or other sensors, may change that."
        )
    return _verdict(text, gain.is_clear, ours, theirs, gain.share)


def rough(ours: float, theirs: float, unit: str) -> dict[str, Any]:
    text = (
        f"On held-out units the error in RUL (RMSE) is {ours:,.4g} {unit}, against {theirs:,.4g} from age alone. With "
        "so few failures that is only a rough check, and a fault unlike these may come with less warning."
    )
    return _verdict(text, ours < theirs, ours, theirs)


def unchecked(failures: int) -> dict[str, Any]:
    return _verdict(
        "Only one unit has failed, so none is left to check the answers on. A fault unlike its own may come with "
        "less warning. Train again after the next failure."
        if failures
        else "No failure is on record, so this model gives each unit's health, the onset of its wear and its rank, and "
        "leaves RUL empty. For RUL, import the fleet with --events or --run-to-failure, or train with --limit."
    )


def of_parts(verdicts: dict[str, dict[str, Any]], with_rul: set[str]) -> dict[str, Any]:
    def joint(key: str) -> float | None:
        errors = [verdict[key] for verdict in verdicts.values() if verdict[key] is not None]
        return float(np.sqrt(np.mean(np.square(errors)))) if errors else None

    lines = (f"{name}: {own['text'] if name in with_rul else NEVER_FAILED}" for name, own in verdicts.items())
    helps = any(own["sensors_help"] for own in verdicts.values())
    return _verdict("\n".join(lines), helps, joint("rmse"), joint("rmse_by_age")) | {"components": verdicts}
