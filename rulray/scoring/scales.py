"""The lengths of time, in the unit of RUL, from which the plan and the evaluation take their defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rulray.models.judge import usual_horizon_of

if TYPE_CHECKING:  # `forecast` publishes nights too, and should not wait for torch
    from rulray.models.model import TrainedModel


def is_capped(model: TrainedModel) -> bool:
    """Whether its cap was chosen, and is not just the end of what the data can support.

    Format 1, which kept no lifetimes, chose one by itself.
    """
    return model.settings.cap is not None or "lifetimes" not in model.training


def typical_life(model: TrainedModel) -> float:
    return model.predictor.life * model.clock.units_per_step


def time_scale(model: TrainedModel) -> float:
    """The stretch before a failure that matters."""
    return model.cap if is_capped(model) else min(float(f"{0.6 * typical_life(model):.2g}"), model.cap)


def usual_horizon(model: TrainedModel) -> float:
    return usual_horizon_of(typical_life(model), model.clock.units_per_step, model.cap)
