"""What `train` says of a model beside age alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rulray.models.basis import AGE
from rulray.models.judge import Gain, catches_in_words

NEVER_FAILED = "Too few failures of this part are on record, so it gets a health and no RUL."


class HeldOutFigures(NamedTuple):
    """How a model did on held-out units. The last two are there only where failures are rare."""

    rmse: float | None = None
    rmse_by_age: float | None = None
    unit: str = ""
    horizon: float | None = None
    top: list[dict[str, float]] | None = None  # as from `Outcomes.caught_by_top`

    def __str__(self) -> str:
        if self.top and self.horizon:
            return f"On held-out units: {catches_in_words(self.top, self.horizon, self.unit)}"
        return (
            f"On held-out units the error in RUL (RMSE) is {self.rmse:,.4g} {self.unit}, against "
            f"{self.rmse_by_age:,.4g} from age alone."
        )


UNMEASURED = HeldOutFigures()


def _verdict(
    text: str, helps: bool | None = None, figures: HeldOutFigures = UNMEASURED, gain: Gain | None = None
) -> dict[str, Any]:
    shown = {name: value for name, value in figures._asdict().items() if name != "unit"}
    return {"text": text, "sensors_help": helps, **shown, "log_loss_gain": gain.share if gain else None}


def checked(gain: Gain, figures: HeldOutFigures) -> dict[str, Any]:
    opening = "The sensors help." if gain.is_clear else "The sensors may help, but it could still be luck."
    text = f"{opening} {figures} The error in the chance of failure (log loss) is {gain.share:.0%} lower with them."
    return _verdict(text, gain.is_clear, figures, gain)


def fallen_back(basis: str, figures: HeldOutFigures = UNMEASURED, gain: Gain | None = None) -> dict[str, Any]:
    rival = "age alone" if basis == AGE else "the fleet's rate of failure, which is the same for every unit"
    text = (
        f"The sensors add nothing that shows on held-out units. This model therefore answers from {rival}. "
        "More failures, or other sensors, may change that."
    )
    return _verdict(text, False, figures, gain)


def without_sensors(facts: list[str]) -> dict[str, Any]:
    basis = f"age, and {', '.join(facts)}" if facts else "age"
    return _verdict(
        f"There are no sensors, so this model goes by {basis}. `rulray lifetimes` shows the lives behind it."
    )


def rough(figures: HeldOutFigures) -> dict[str, Any]:
    text = (
        f"{figures} With so few failures that is only a rough check, and a fault unlike these may come with less "
        "warning."
    )
    return _verdict(text, (figures.rmse or 0) < (figures.rmse_by_age or 0), figures)


def unchecked(failures: int) -> dict[str, Any]:
    return _verdict(
        "Only one unit has failed, so none is left to check the answers on. A fault unlike its own may come with "
        "less warning. Train again after the next failure."
        if failures
        else "No failure is on record, so this model raises an alert when a unit leaves its normal behaviour, and "
        "leaves RUL empty. For RUL, import the fleet with --events or --run-to-failure, or train with --limit."
    )


def of_parts(verdicts: dict[str, dict[str, Any]], with_rul: set[str]) -> dict[str, Any]:
    def joint(key: str) -> float | None:
        errors = [verdict[key] for verdict in verdicts.values() if verdict[key] is not None]
        return float(np.sqrt(np.mean(np.square(errors)))) if errors else None

    lines = (f"{name}: {own['text'] if name in with_rul else NEVER_FAILED}" for name, own in verdicts.items())
    helps = any(own["sensors_help"] for own in verdicts.values())
    return _verdict("\n".join(lines), helps, HeldOutFigures(joint("rmse"), joint("rmse_by_age"))) | {
        "components": verdicts
    }
