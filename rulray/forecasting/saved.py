"""A trained forecast network as a folder of JSON and safetensors."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from rulray.core.commit import commit
from rulray.core.errors import RulrayError
from rulray.core.outputs import claim_folder
from rulray.core.storage import Location
from rulray.core.stored import Format, from_record, to_record
from rulray.forecasting.settings import NETWORKS, ForecastSettings

WHAT = "forecast network"
FORMAT = Format(WHAT)
RECORD = "network.json"
WEIGHTS = r"weights-[0-9a-f]{16}\.safetensors"


@dataclass(frozen=True)
class ForecastDesign:
    """What the weights depend on. Scaling is not here: it is fitted to each series."""

    method: str
    hidden: int
    lags: int
    outputs: int  # 1, or the horizon of a direct network
    log: bool
    difference: bool


@dataclass(frozen=True)
class SavedNetwork:
    design: ForecastDesign
    weights: dict[str, np.ndarray]
    spread: np.ndarray  # [steps ahead] of its errors on unseen data, in standard deviations of the series

    def settings(self, asked: ForecastSettings) -> ForecastSettings:
        """`asked`, with this network's design. A flag that contradicts the design is refused."""
        fixed = {
            name: getattr(self.design, name) for name in ("method", "hidden", "lags", "log", "difference")
        }
        for name, value in fixed.items():
            if getattr(asked, name) not in (None, "auto", value):
                raise RulrayError(f"--{name} comes from --base, where it is {value}. Leave it out.")
        strategy = asked.strategy or ("direct" if self.design.outputs > 1 else "recursive")
        return replace(asked, strategy=strategy, **fixed)

    def save(self, folder: Location) -> None:
        """Write the network to a folder.

        The record goes last and names its weights, so a reader sees the old network or the new.
        """
        claim(folder)
        content = safetensors.numpy.save(self.weights)
        name = _weights_name(content)
        record = {"design": to_record(self.design), "weights": name, "spread": self.spread.tolist()}
        with commit(folder, WEIGHTS) as pending:
            pending.publish(
                {name: content, RECORD: json.dumps(FORMAT.stamp(record), indent=1).encode()}, last=RECORD
            )

    @classmethod
    def load(cls, folder: Location) -> SavedNetwork:
        if not (folder / RECORD).exists():
            raise RulrayError(f"{folder} is not a {WHAT}. Make one with `rulray forecast --save`.")
        record = FORMAT.open((folder / RECORD).read_json(), folder / RECORD)
        try:
            design, spread = from_record(ForecastDesign, record["design"]), np.array(record["spread"], float)
            ForecastSettings(design.outputs, hidden=design.hidden, lags=design.lags)
            if (
                design.method not in NETWORKS
                or not re.fullmatch(WEIGHTS, record["weights"])
                or not len(spread)
            ):
                raise ValueError("its record does not describe a network")
            content = (folder / record["weights"]).read_bytes()
            if _weights_name(content) != record["weights"]:
                raise ValueError("its weights have changed")
            return cls(design, safetensors.numpy.load(content), spread)
        except (KeyError, TypeError, ValueError, SafetensorError, RulrayError) as error:
            raise RulrayError(f"{folder} is damaged ({error}). Restore it or train it again.") from error


@dataclass(frozen=True)
class BaseNetwork:
    """A saved network, and how to carry it over to a series."""

    network: SavedNetwork
    freeze: bool = True  # train the head only
    new_head: bool = True


def claim(folder: Location) -> None:
    claim_folder(folder, f"a {WHAT}", rf"{re.escape(RECORD)}|{WEIGHTS}")


def _weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
