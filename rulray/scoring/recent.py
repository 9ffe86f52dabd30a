"""The latest rows of current lives, which a night keeps raw so that late rows and work orders can change them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rulray.fleet.rows import join_rows

# When a life began; the time of its last settled reading, or NaN; and its acknowledgements up to that.
ANCHORS = ("began", "anchor", "acknowledged")


@dataclass(frozen=True)
class Recent:
    rows: pa.Table
    anchors: pd.DataFrame  # by unit

    @classmethod
    def join(cls, parts: Sequence[Recent]) -> Recent:
        anchors = [part.anchors for part in parts] or [pd.DataFrame(columns=list(ANCHORS), dtype=float)]
        return cls(join_rows(part.rows for part in parts), pd.concat(anchors))

    def to_bytes(self) -> pa.Buffer:
        anchors = pa.record_batch({"unit": pa.array(self.anchors.index, pa.string()), **self.anchors})
        stream, content = pa.BufferOutputStream(), pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, anchors.schema) as writer:
            writer.write_batch(anchors)
        options = {"store_schema": False, "write_statistics": False, "compression": "zstd"}
        with pq.ParquetWriter(content, self.rows.schema, use_dictionary=self._coarse(), **options) as writer:
            writer.write_table(self.rows)
            writer.add_key_value_metadata({"anchors": stream.getvalue().to_pybytes()})
        return content.getvalue()

    def _coarse(self) -> list[str]:
        """Columns whose values repeat. For others a dictionary only costs time and room."""
        some = self.rows.slice(0, 4000)
        return [name for name in some.column_names if 3 * len(pc.unique(some[name])) < 2 * len(some)]

    @classmethod
    def from_bytes(cls, *contents: pa.Buffer) -> Recent:
        """Read what `to_bytes` wrote. The rows of them all, with the anchors of the last."""
        files = [pq.ParquetFile(pa.BufferReader(content)) for content in contents]
        anchors = pa.ipc.open_stream(files[-1].metadata.metadata[b"anchors"]).read_pandas().set_index("unit")
        return cls(
            join_rows(file.read(use_threads=False).replace_schema_metadata() for file in files), anchors
        )

    def without(self, units: Collection[str]) -> Recent:
        dropped = pc.is_in(self.rows["unit"], pa.array(list(units), pa.string()))
        return Recent(self.rows.filter(pc.invert(dropped)), self.anchors[~self.anchors.index.isin(units)])
