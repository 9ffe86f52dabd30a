"""The lives that a model keeps as the pretrained network's context, and that network's answer from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from rulray.core.stored import Array
from rulray.features.inputs import InputLayout
from rulray.models.pretrained.comparison import compare
from rulray.models.pretrained.context import ReferenceLives, Views, count_survivors, typical_life, views_of
from rulray.models.pretrained.network import PretrainedNetwork, chance_alive
from rulray.models.pretrained.windows import STAGES, Levels, levels_of

MOST_SENSORS, MOST_FAILED, MOST_CENSORED = 20, 16, 4  # as in pretraining
BATCH = 1024  # readings


def life_means(z: np.ndarray, age: np.ndarray, span: float) -> np.ndarray:
    """The mean of each stage [stages, sensors] of one life's `z` [sensors, readings].

    Gaps are bridged; a sensor never read is NaN.
    """
    edges = STAGES.double().numpy() * (span + 1)
    means = np.full((len(edges) - 1, len(z)), np.nan)
    for sensor, values in enumerate(z):
        if (read := ~np.isnan(values)).any():
            at, values = age[read], values[read].astype(float)
            places = np.interp(edges, np.append(at, at[-1] + 1), np.arange(len(at) + 1))
            counts = np.diff(places)
            sums = np.interp(places, np.arange(len(at) + 1), np.append(0, values.cumsum()))
            bridged = np.interp((edges[1:] + edges[:-1] - 1) / 2, at, values)
            means[:, sensor] = np.where(counts >= 1, np.diff(sums) / np.maximum(counts, 1), bridged)
    return means


@dataclass(frozen=True)
class References:
    sensors: Array  # indices of the model's sensors that are read
    means: Array  # [lives, stages, sensors]; the failed lives come first
    span: Array  # [lives] steps
    failures: int
    typical: float  # steps
    survivors: Array

    @classmethod
    def of(cls, means: np.ndarray, span: np.ndarray, failures: int, censored: np.ndarray) -> References:
        """The references from some lives.

        `means` are those of `life_means`, and `censored` the spans of all lives that have not failed.
        """
        spans = torch.from_numpy(np.append(span[:failures], censored) + 1)
        typical = typical_life(spans, torch.arange(len(spans)) < failures)
        read = ~np.isnan(means)
        usual = np.nansum(means[:failures], 0) / np.maximum(read[:failures].sum(0), 1)
        means = np.where(read, means, usual).round(5)
        # Those that move the most for their noise; one that never moves would only add its noise.
        moved = np.abs(means[:failures, -8:].mean(1) - means[:failures, :4].mean(1)).mean(0)
        merit = moved / (np.abs(np.diff(means[:, :-8], 2, axis=1)).mean((0, 1)) + 0.01)
        sensors = np.sort(np.argsort(-merit, kind="stable")[: np.clip((merit > 0).sum(), 1, MOST_SENSORS)])
        survivors = count_survivors(spans[failures:] / typical).double().numpy()
        return cls(sensors.astype(float), means[..., sensors], span + 1, failures, float(typical), survivors)

    @cached_property
    def views(self) -> Views:
        means, span, typical, survivors = (
            torch.tensor(values, dtype=torch.float32)[None]
            for values in (self.means, self.span / self.typical, self.typical, self.survivors)
        )
        return views_of(ReferenceLives(means, span, self.failures, typical, survivors))

    @torch.inference_mode()
    def answer(self, network: PretrainedNetwork, levels: Levels, ahead: np.ndarray) -> np.ndarray:
        """[histories, ahead] the chance of failing within each number of steps."""
        context, outputs = network.read_context(self.views), []
        for batch in zip(*(values.split(BATCH, 1) for values in levels)):
            outputs.append(network(context, *compare(self.views, Levels(*batch)))[0])
        return (
            (1 - chance_alive(torch.cat(outputs), torch.from_numpy(ahead / self.typical).float()))
            .clamp(0, 1)
            .numpy()
        )


@dataclass(frozen=True)
class PretrainedEstimator:
    references: References
    network: PretrainedNetwork
    layout: InputLayout
    lags: np.ndarray  # of the state's means, in steps

    def below(self, inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
        sensors, typical = self.references.sensors.astype(int), self.references.typical
        means, baseline, unread = (torch.from_numpy(x[None, ..., sensors]) for x in self.layout.means(inputs))
        age, lags = torch.from_numpy(inputs[None, :, 1] + 1), torch.from_numpy(self.lags[None]).float()
        levels = levels_of(means, baseline, unread / typical, age / typical, lags / typical)
        return self.references.answer(self.network, levels, times)
