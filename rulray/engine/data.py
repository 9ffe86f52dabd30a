"""Sensor rows through Ray Data: read, grouped by unit where the files need it, and handed to a function."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulray.core.spilling import spilled
from rulray.core.threads import in_threads
from rulray.engine.cluster import connected, quieten, users_errors
from rulray.engine.resources import Workers, wait_for
from rulray.engine.tasks import each_in_turn
from rulray.fleet.rows import join_rows, split_by_unit

Read = Callable[[], pa.Table]
SHUFFLE_BYTES = 256 << 20  # of rows, for one task of the shuffle


def map_rows[Result](
    reads: Sequence[Read], function: Callable[[pa.Table], Result], gpus: float = 0
) -> Iterator[Result]:
    """`function` of the rows of each read that has any.

    Without Ray it runs in this process. Ray repeats a task whose worker dies, so that must be safe.
    """
    apply = partial(_of_rows, function)
    if not connected():
        return chain.from_iterable(in_threads(lambda read: list(apply(read())), reads))
    if gpus:
        return chain.from_iterable(each_in_turn(lambda read: list(apply(read())), reads, gpus))
    return _results(_dataset(reads), apply, 0)


def map_items[Result](function: Callable[[Any], Result], items: Sequence[Any]) -> Iterator[Result]:
    """As `map_rows`, for a function that does its own reading."""
    reads = [partial(pa.table, {"item": [pickle.dumps(item)]}) for item in items]
    return map_rows(reads, lambda rows: function(pickle.loads(rows["item"][0].as_py())))


def map_buckets[Result](
    reads: Sequence[Read], function: Callable[[int, pa.Table], Result], buckets: int, gpus: float = 0
) -> Iterator[Result]:
    """As `map_rows`, for the number and the rows of each bucket of whole units, even an empty one."""
    reads = [partial(_packed, read, buckets) for read in reads or [partial(join_rows, [])]]
    apply = partial(_of_buckets, function)
    if not connected():
        return apply(spilled(in_threads(lambda read: read(), reads)))
    if len(reads) == 1:  # as on most nights; it is dealt out sooner than a shuffle would have started
        import ray.data

        quieten()
        packed = reads[0]()
        dealt = ray.data.from_arrow([packed.take([bucket]) for bucket in range(buckets)])
        return _results(_configured(dealt), apply, gpus)
    # More blocks than buckets, so that few buckets fall into the same one.
    blocks = buckets + min(7 * buckets, 32)
    return _results(_dataset(reads).repartition(blocks, keys=["bucket"]), apply, gpus)


def _of_rows[Result](function: Callable[[pa.Table], Result], rows: pa.Table) -> Iterator[Result]:
    if rows.num_rows:
        yield function(rows)


def _packed(read: Read, buckets: int) -> pa.Table:
    """A record for each bucket, which holds its rows as an Arrow stream.

    Ray's shuffle needs one schema, which users' files do not share, and it moves a few large records twice as
    fast as their rows one by one.
    """
    content, ends = pa.BufferOutputStream(), [0]
    for rows in split_by_unit(read(), buckets):
        with pa.ipc.new_stream(content, rows.schema) as stream:
            stream.write_table(rows)
        ends.append(content.tell())
    streams = pa.Array.from_buffers(
        pa.large_binary(), buckets, [None, pa.py_buffer(np.array(ends)), content.getvalue()]
    )
    return pa.table({"bucket": np.arange(buckets), "rows": streams})


def _of_buckets[Result](function: Callable[[int, pa.Table], Result], packed: pa.Table) -> Iterator[Result]:
    def of_bucket(bucket: int) -> Result:
        streams = (packed["rows"][index] for index in np.flatnonzero(packed["bucket"].to_numpy() == bucket))
        return function(
            bucket, join_rows(pa.ipc.open_stream(stream.as_buffer()).read_all() for stream in streams)
        )

    return in_threads(of_bucket, sorted(pc.unique(packed["bucket"]).to_pylist()) if packed.num_rows else ())


def _results[Result](
    rows: Any, apply: Callable[[pa.Table], Iterator[Result]], gpus: float
) -> Iterator[Result]:
    import ray

    wait_for(Workers())
    if gpus:  # on a GPU, Ray Data wants a batch size, which would cut units
        with users_errors():
            blocks = rows.to_arrow_refs()
        yield from chain.from_iterable(each_in_turn(lambda block: list(apply(block)), blocks, gpus))
        return
    results = rows.map_batches(_apply, fn_args=([ray.put(apply)],), batch_size=None, batch_format="pyarrow")
    with users_errors():
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from (pickle.loads(result.as_buffer()) for result in block["result"])


def _dataset(reads: Sequence[Read]) -> Any:
    import ray.data
    from ray.data.block import BlockMetadata

    class Files(ray.data.Datasource):
        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, *_: Any, **__: Any) -> list[Any]:
            unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
            return [ray.data.ReadTask(_as_blocks(read), unknown) for read in reads]

    quieten()
    return _configured(ray.data.read_datasource(Files(), override_num_blocks=len(reads)))


def _configured(rows: Any) -> Any:
    import ray.data

    context = rows.context
    context.target_max_block_size = None  # Ray would cut a large block, and with it a unit
    context.shuffle_strategy = ray.data.context.ShuffleStrategy.SHUFFLE_V2
    context.shuffle_input_batch_bytes = SHUFFLE_BYTES
    context.shuffle_compression = "none"  # measured values hardly shrink
    # Otherwise a task is submitted only after another has ended, and its core idles for a tenth of a second.
    context.op_resource_reservation_enabled = False
    context.execution_options.preserve_order = context.raise_original_map_exception = True
    context.enable_progress_bars = context.print_on_execution_start = False
    return rows


def _as_blocks(read: Read) -> Callable[[], list[pa.Table]]:
    """The function for a read task, which gives its rows as one block.

    Ray asks a large read task for its function's name, which a `partial` lacks.
    """
    return lambda: [read()]


@lru_cache(maxsize=1)
def _loaded(function: Any) -> Callable[[pa.Table], Any]:
    """The function behind a Ray reference, fetched once for each worker, since it may hold a model."""
    import ray

    return ray.get(function)  # type: ignore[no-any-return]


def _apply(rows: pa.Table, function: list[Any]) -> pa.Table:
    results = [pickle.dumps(result, protocol=5) for result in _loaded(function[0])(rows)]
    if rows.nbytes > SHUFFLE_BYTES:  # or a worker keeps the peak of every task it has run
        pa.default_memory_pool().release_unused()
    return pa.table({"result": pa.array(results, pa.large_binary())})
