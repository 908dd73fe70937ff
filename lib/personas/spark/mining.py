"""Draw a round's batches on Spark: embed the rows, join each to its batches, and stream those."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.embedding.batches import SHARD_BATCHES, BatchPlan, in_order
from personas.features.packing import bytes_column, from_bytes
from personas.spark import samples
from personas.spark.frames import id_key, spread, uniform
from personas.spark.scratch import Scratch, scratch_in
from personas.store.pair_stream import PairStream
from personas.store.shared import Shared

BatchEnds = Callable[[pa.RecordBatch], np.ndarray]  # what the network needs of each row

_SAMPLES_KEPT = 4  # the rounds take theirs from this many times as many rows


@dataclass(frozen=True)
class Miner:
    """On a large table each round draws from another sample, so its work does not grow."""

    rows: DataFrame  # `key`, and `values` as the trainer takes them
    share: float  # of those, in a round
    scratch: Scratch

    @classmethod
    def of(
        cls, train: DataFrame, count: int, most: int, ends: Shared[BatchEnds], scratch: Scratch
    ) -> "Miner":
        def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                values = bytes_column(ends.get()(batch))
                yield pa.record_batch([batch["key"], values], ["key", "values"])

        kept = min(count, _SAMPLES_KEPT * most)
        chosen = train.where(uniform(id_key(), salt="mining") < kept / count)
        packed = samples.example_columns(chosen, id_key().alias("key")).mapInArrow(
            pack, "key long, values binary"
        )
        return cls(scratch.stash(packed), most / kept, scratch)

    def batches(self, plan: BatchPlan, columns: int, width: int) -> Iterator[np.ndarray]:
        def enrol(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                inputs = from_bytes(batch["values"], np.float32)[:, :columns]
                members = plan.members(inputs, batch["key"].to_numpy())
                yield pa.RecordBatch.from_pandas(members, preserve_index=False)

        rows = self.rows.where(uniform("key", salt=str(plan.salts[0])) < self.share)
        members = rows.mapInArrow(enrol, "key long, batch long, priority double")
        # A row travels once to each shard, however many of its batches it is in.
        places = members.groupBy("key", F.floor(F.col("batch") / SHARD_BATCHES).alias("shard")).agg(
            F.collect_list("batch").alias("batch"), F.collect_list("priority").alias("priority")
        )
        joined = places.join(rows.hint("merge"), "key", "inner")
        with scratch_in(self.scratch.folder) as scratch:
            stream = PairStream(scratch.folder, (plan.size, width))

            def write(shard: pd.DataFrame) -> pd.DataFrame:
                row = np.repeat(np.arange(len(shard)), shard["batch"].map(len))
                own = {name: np.concatenate(shard[name].tolist()) for name in ("batch", "priority")}
                order = in_order(pd.DataFrame(own).assign(key=shard["key"].array[row]), plan.size)
                values = from_bytes(pa.array(shard["values"]), np.float32)
                stream.write_shard(int(shard["shard"].iloc[0]), values[row[order]])
                return pd.DataFrame({"batches": [len(order)]})

            written = spread(joined, "shard").groupBy("shard").applyInPandas(write, "batches long")
            count = len(written.collect())
            with closing(stream.shards()) as shards:
                yield from islice(shards, count)
