"""Forecasts from one of Amazon's pretrained Chronos models, for many series at once."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from rulray.core.errors import RulrayError
from rulray.forecasting.path import Path
from rulray.forecasting.settings import ForecastSettings

MODEL, AT_ONCE, CONTEXT = "amazon/chronos-bolt-small", 256, 2048
WIDER = (
    1.645 / 1.282
)  # the models give 10% and 90%, and a normal distribution's 5% and 95% lie so much further out


@lru_cache(maxsize=1)
def loaded(name: str | None, device: str) -> Any:
    """The Chronos model of this name on Hugging Face, or in this folder. Only safetensors are read, and no code."""
    if not find_spec("chronos"):
        raise RulrayError(
            "--method chronos needs an extra. In rulray's checkout, run: pip install '.[chronos]'"
        )
    import chronos
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        return chronos.BaseChronosPipeline.from_pretrained(
            name or MODEL, device_map=device, use_safetensors=True, trust_remote_code=False
        )
    except Exception as error:  # the hub, the config and the weights each have errors of their own
        cause = str(error).partition("\n")[0][:200]
        raise RulrayError(
            f"{name or MODEL} cannot be loaded ({cause}). Give --model a Chronos model or its folder."
        ) from error


def chronos_paths(histories: Sequence[np.ndarray], settings: ForecastSettings) -> list[Path]:
    import torch

    model, paths = loaded(settings.model, settings.device), []
    for first in range(0, len(histories), AT_ONCE):
        some = [torch.tensor(own[-CONTEXT:] - own[-1]).float() for own in histories[first : first + AT_ONCE]]
        with warnings.catch_warnings(action="ignore"):  # of horizons beyond those that it was trained for
            found = model.predict_quantiles(
                some, prediction_length=settings.horizon, quantile_levels=[0.1, 0.5, 0.9]
            )[0]
        for history, own in zip(histories[first:], found):
            low, middle, high = own.double().reshape(-1, 3).T.cpu().numpy() + history[-1]
            bounds = (middle + WIDER * (side - middle) for side in (low, high))
            paths.append(Path(middle, next(bounds), next(bounds), settings.model or MODEL, settings))
    return paths
