"""The readings of current lives in the compact form that a night keeps: scaled, and two bytes to a value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rulray.features.cleaning import where
from rulray.features.compression import GRID
from rulray.features.scaling import Scaled
from rulray.fleet.lives import Lives, offsets_of

OF_LIVES = ("time", "age", "conflict", "unsure")
EMPTY = 128  # a mark beside those of `Scaled`: the model sees no value


@dataclass(frozen=True)
class Settled:
    """Life i holds readings offsets[i] to offsets[i + 1]."""

    unit: np.ndarray  # [lives]
    offsets: np.ndarray
    # [readings, 1] those OF_LIVES, and [readings, sensors] the marks and the values. A value's high and low byte
    # lie apart, since only the high ones can be compressed. `rest` is what they leave out, if they ever do.
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, lives: Lives, scaled: Scaled) -> Settled:
        empty = np.isnan(scaled.z)
        z = np.where(empty, 0, scaled.z)
        whole = np.rint(z * GRID).clip(-(2**15), 2**15 - 1).astype(np.int16)
        values = {"high": (whole >> 8).astype(np.int8), "low": whole.astype(np.uint8)}
        values["marks"] = scaled.marks + empty * np.uint8(EMPTY)
        if (rest := z - whole * np.float32(1 / GRID)).any():
            values["rest"] = rest
        arrays = {name: getattr(lives, name)[:, None] for name in OF_LIVES}
        return cls(lives.unit, lives.offsets, arrays | {name: of.T.copy() for name, of in values.items()})

    @classmethod
    def join(cls, parts: Sequence[Settled]) -> Settled:
        widest = max((part.arrays for part in parts), key=len)
        arrays = {
            name: np.concatenate(
                [
                    part.arrays[name] if name in part.arrays else np.zeros_like(part.arrays["low"])
                    for part in parts
                ]
            )
            for name in widest
        }
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(np.concatenate([part.unit for part in parts]), offsets_of(lengths), arrays)

    def pieces(self, unit: np.ndarray, readings: np.ndarray, lengths: np.ndarray) -> Settled:
        """Lives of these units, holding `readings` (indices), `lengths` of them each."""
        return Settled(unit, offsets_of(lengths), {n: of.take(readings, 0) for n, of in self.arrays.items()})

    def of_lives(self, readings: np.ndarray) -> dict[str, Any]:
        return {name: self.arrays[name].take(readings) for name in OF_LIVES}

    def scaled(self, readings: np.ndarray, read: np.ndarray) -> Scaled:
        """At `readings` (indices), whose plain z-scores are not kept, and so must be given."""
        high, low, kept = (self.arrays[name].take(readings, 0) for name in ("high", "low", "marks"))
        whole = high.astype(np.int16) << 8 | low
        z = np.multiply(whole.T, np.float32(1 / GRID), order="C")
        if "rest" in self.arrays:
            z += self.arrays["rest"].take(readings, 0).T
        marks, (reading, sensor) = np.zeros(z.shape, np.uint8), where(kept > 0)
        marks[sensor, reading] = (found := kept[reading, sensor]) & ~np.uint8(EMPTY)
        z[sensor[found >= EMPTY], reading[found >= EMPTY]] = np.nan
        return Scaled(z, marks, read)

    def readings_marked(self, marks: int) -> np.ndarray:
        """[readings] whether any value has any of these marks."""
        found = np.zeros(len(self.arrays["marks"]), bool)
        found[where(self.arrays["marks"] & marks > 0)[0]] = True
        return found

    def to_bytes(self) -> pa.Buffer:
        columns = {
            name: pa.LargeListArray.from_arrays(
                self.offsets, pa.FixedSizeListArray.from_arrays(of.ravel(), of.shape[1])
            )
            for name, of in self.arrays.items()
        }
        batch, content = (
            pa.record_batch({"unit": pa.array(self.unit, pa.string()), **columns}),
            pa.BufferOutputStream(),
        )
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_file(content, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: pa.Buffer) -> Settled:
        batch = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(0)
        lists = {name: batch[name].values for name in batch.column_names[1:]}
        arrays = {
            name: of.values.to_numpy(zero_copy_only=False).reshape(-1, of.type.list_size)
            for name, of in lists.items()
        }
        return cls(batch["unit"].to_numpy(zero_copy_only=False), batch["time"].offsets.to_numpy(), arrays)
