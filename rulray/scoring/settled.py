"""What a night keeps of the readings that no late row or work order is expected to change: each life's state."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rulray.features.state import State
from rulray.scoring.usage import DailyAges


@dataclass(frozen=True)
class Settled:
    """The state that each life's settled readings left. Arrays are [lives]."""

    unit: np.ndarray
    state: State
    diary: DailyAges

    @property
    def _arrays(self) -> list[np.ndarray]:
        return [self.unit, *self.state, *self.diary]

    @classmethod
    def _from_arrays(cls, arrays: Sequence[np.ndarray]) -> Settled:
        return cls(arrays[0], State(*arrays[1:-2]), DailyAges(*arrays[-2:]))

    @classmethod
    def join(cls, pieces: Sequence[Settled]) -> Settled:
        return cls._from_arrays([np.concatenate(own) for own in zip(*(piece._arrays for piece in pieces))])

    def take(self, which: np.ndarray | slice) -> Settled:
        return self._from_arrays([array[which] for array in self._arrays])

    def to_bytes(self) -> pa.Buffer:
        """One row of lists. Each field's values lie together, where they compress best."""
        arrays = [
            pa.array(self.unit, pa.string()),
            *(pa.array(array.T.ravel()) for array in self._arrays[1:]),
        ]
        lists = {
            str(index): pa.LargeListArray.from_arrays([0, len(array)], array)
            for index, array in enumerate(arrays)
        }
        batch = pa.record_batch(
            lists, metadata={"shapes": json.dumps([array.T.shape for array in self._arrays])}
        )
        content = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_file(content, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: pa.Buffer) -> Settled:
        batch = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False)).get_batch(0)
        flat = (column.values.to_numpy(zero_copy_only=False) for column in batch.columns)
        shapes = json.loads(batch.schema.metadata[b"shapes"])
        return cls._from_arrays([values.reshape(shape).T for values, shape in zip(flat, shapes)])
