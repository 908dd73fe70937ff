"""Draw a round's batches on Spark: embed the rows, send each to its batches, and stream those."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from personas.embedding.mining import BatchPlan, by_shard, in_order
from personas.ingest.packing import bytes_column, from_bytes
from personas.spark.frames import id_key, spread, uniform
from personas.spark.scratch import Scratch, scratch_in
from personas.spark.training import samples
from personas.spark.udfs import apply_to_groups, map_arrow
from personas.store.pair_stream import PairStream
from personas.store.shared import Shared

PackBatch = Callable[[pa.RecordBatch], np.ndarray]  # what the network needs of each row

_SAMPLES_KEPT = 2  # the rounds take theirs from this many times as many rows
_PARCEL = "shard long, key array<long>, batch array<long>, priority array<double>, values binary"


@dataclass(frozen=True)
class Miner:
    """On a large table each round draws from another sample, so its work does not grow."""

    rows: DataFrame  # `key`, and `values` as the trainer takes them
    share: float  # of those, in a round
    scratch: Scratch

    @classmethod
    def of(
        cls,
        train: DataFrame,
        count: int,
        most: int,
        pack_batch: Shared[PackBatch],
        scratch: Scratch,
    ) -> "Miner":
        def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                values = bytes_column(pack_batch.get()(batch))
                yield pa.record_batch([batch["key"], values], ["key", "values"])

        kept = min(count, _SAMPLES_KEPT * most)
        chosen = train.where(uniform(id_key(), salt="mining") < kept / count)
        keyed = samples.example_columns(chosen, id_key().alias("key"))
        packed = map_arrow(keyed, pack, "key long, values binary")
        return cls(scratch.stash(packed), most / kept, scratch)

    def batches(self, plan: BatchPlan, columns: int, width: int) -> Iterator[np.ndarray]:
        def enrol(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                values = from_bytes(batch["values"], np.float32)
                members = plan.members(values[:, :columns], batch["key"].to_numpy())
                # Spark pays for every record that it shuffles, so a shard's members go in parcels.
                for shard, own in by_shard(members):
                    fields = {name: [own[name].to_numpy()] for name in own}
                    rows = bytes_column(values[own.index].reshape(1, -1))
                    yield pa.RecordBatch.from_pydict({"shard": [shard], **fields, "values": rows})

        drawn = self.rows.where(uniform("key", salt=str(plan.salts[0])) < self.share)
        parcels = spread(map_arrow(drawn, enrol, _PARCEL), "shard")
        with scratch_in(self.scratch.folder) as scratch:
            stream = PairStream(scratch.folder, (plan.size, width))

            def write(shard: pd.DataFrame) -> pd.DataFrame:
                joined = b"".join(shard.pop("values"))  # no matrix, since parcels differ in length
                values = np.frombuffer(joined, np.float32).reshape(-1, width)
                number = int(shard.pop("shard").iloc[0])
                members = pd.DataFrame({name: np.concatenate(list(shard[name])) for name in shard})
                stream.write_shard(number, values[in_order(members, plan.size)])
                return pd.DataFrame({"shard": [number]})

            count = len(apply_to_groups(parcels.groupBy("shard"), write, "shard long").collect())
            with closing(stream.shards()) as shards:
                yield from islice(shards, count)
