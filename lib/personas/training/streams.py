"""Write rows, pairs and batches as shards on the executors, for Petastorm to stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.embedding.mining import BatchPlan, by_shard, in_order
from personas.embedding.pair_rules import KINDS
from personas.engine import ROWS, Scratch, Table, scratch_in, with_columns
from personas.ingest.packing import from_bytes, matrix
from personas.store.pair_stream import SHARD_VALUES, PairStream

Packer = Callable[[pa.Table], pa.Array]  # from rows of `errors` to what the network needs, as bytes

_SAMPLES_KEPT = 2  # the rounds take theirs from this many times as many rows
_MEMBERS = {"key": pa.int64(), "batch": pa.int64(), "priority": pa.float64()}
_PARCEL = {"shard": pa.int64(), "values": pa.binary()} | {
    name: pa.list_(kind) for name, kind in _MEMBERS.items()
}


def write_rows(
    rows: Table, count: int, most: int, pack: Packer, width: int, scratch: Scratch
) -> tuple[PairStream, pd.Series]:
    """Shuffle about `most` of a table's `count` rows into shards, by a hash of their ids.

    Also return how many rows have each value in the last of the `width` packed columns.
    """
    stream = PairStream(scratch.place(), (width,))
    shards = math.ceil(min(count, most) * width / SHARD_VALUES)

    def parcels(batch: pa.Table) -> dict[str, Any]:
        """Pack a batch's rows into one record for each shard.

        Spark pays for every record that it shuffles.
        """
        values, keys = from_bytes(pack(batch), np.float32), batch["key"].to_numpy()
        members: Any = pd.Series(keys).groupby(keys % shards).indices
        return {
            "shard": list(members),
            "keys": [keys[own] for own in members.values()],
            "values": [values[own].tobytes() for own in members.values()],
        }

    def write(batch: pa.Table) -> pd.DataFrame:
        tags = []
        for number, own in batch.to_pandas().groupby("shard"):
            values = np.frombuffer(b"".join(own["values"]), np.float32).reshape(-1, width)
            stream.write_shard(number, values[np.concatenate([*own["keys"]]).argsort()])
            tags.append(values[:, -1].astype(np.int64))
        return pd.Series(np.concatenate(tags), name="tag").value_counts().reset_index(name="rows")

    keyed = rows.with_text("id_text", "row_id").hashed("key", "id_text", salt="shards")
    keyed = keyed.thinned(most / count, "key", salt="stream") if most < count else keyed
    types = {"shard": pa.int64(), "keys": pa.list_(pa.int64()), "values": pa.binary()}
    written = keyed.drop("id_text").map(parcels, types).grouped("shard")
    counts = written.map(write, {"tag": pa.int64(), "rows": pa.int64()}).collect().to_pandas()
    return stream, counts.groupby("tag")["rows"].sum()


def write_pairs(pairs: Table, errors: Table, pack: Packer, stream: PairStream) -> None:
    """Join each pair's ends to what the network needs of them. A shard holds all kinds alike."""
    draws_a_shard = max(SHARD_VALUES // (2 * stream.shape[1] * len(KINDS)), 1)

    def both_ends(batch: pa.Table) -> pa.Table:
        own = with_columns(
            batch.select(["draw", "kind"]), shard=batch["draw"].to_numpy() // draws_a_shard
        )
        ends = enumerate((batch["left_id"], batch["right_id"]))
        return pa.concat_tables(with_columns(own, side=side, row_id=ids) for side, ids in ends)

    def write(batch: pa.Table) -> dict[str, list[int]]:
        batch = batch.sort_by([(name, "ascending") for name in ("draw", "kind", "side")])
        # The margins favour rows with extreme errors. This weight undoes that in the row loss.
        extras = [1 / batch["uses"].to_numpy(), batch["kind"].to_pandas().str.endswith("positive")]
        ends = np.hstack([matrix(batch["values"]), np.column_stack(extras)], dtype=np.float32)
        for number in np.unique(shard := batch["shard"].to_numpy()).tolist():
            stream.write_shard(number, ends[shard == number])
        return {"ends": [len(batch)]}

    types = errors.types("row_id") | {"values": pa.binary()}
    packed = errors.map(lambda batch: {"row_id": batch["row_id"], "values": pack(batch)}, types)
    ends = pairs.map(both_ends)
    rows = ends.aggregate(["row_id"], uses=ROWS).join(packed, ["row_id"], "inner")
    ends.join(rows, ["row_id"], "inner").grouped("shard").map(write, {"ends": pa.int64()}).collect()


@dataclass(frozen=True)
class Miner:
    """Draw a round's batches: embed the rows, send each to its batches, and stream those.

    On a large table each round draws from another sample, so its work does not grow.
    """

    rows: Table  # `key`, and `values` as the trainer takes them
    share: float  # of those, in a round
    scratch: Scratch

    @classmethod
    def of(cls, train: Table, count: int, most: int, pack: Packer, scratch: Scratch) -> Self:
        kept = min(count, _SAMPLES_KEPT * most)
        keyed = train.with_text("id_text", "row_id").hashed("key", "id_text")
        packed = keyed.thinned(kept / count, "key", salt="mining").map(
            lambda batch: {"key": batch["key"], "values": pack(batch)},
            {"key": pa.int64(), "values": pa.binary()},
        )
        return cls(scratch.stash(packed), most / kept, scratch)

    def batches(self, plan: BatchPlan, columns: int, width: int) -> Iterator[np.ndarray]:
        def enrol(batch: pa.Table) -> dict[str, Any]:
            """Send each of a batch's rows to the shards that it belongs to.

            Spark pays for every record that it shuffles, so a shard's members go in a parcel.
            """
            values = matrix(batch["values"])
            shards = dict(by_shard(plan.members(values[:, :columns], batch["key"].to_numpy())))
            fields = {name: [own[name].to_numpy() for own in shards.values()] for name in _MEMBERS}
            packed = [values[own.index].tobytes() for own in shards.values()]
            return {"shard": list(shards), "values": packed, **fields}

        with scratch_in(self.scratch.engine, self.scratch.folder) as scratch:
            stream = PairStream(scratch.folder, (plan.size, width))

            def write(batch: pa.Table) -> dict[str, list[int]]:
                shards = dict(iter(batch.to_pandas().groupby("shard")))
                for number, own in shards.items():
                    values = np.frombuffer(b"".join(own["values"]), np.float32).reshape(-1, width)
                    members = pd.DataFrame(
                        {name: np.concatenate([*own[name]]) for name in _MEMBERS}
                    )
                    stream.write_shard(number, values[in_order(members, plan.size)])
                return {"shard": list(shards)}

            parcels = self.rows.thinned(self.share, "key", salt=str(plan.salts[0])).map(
                enrol, _PARCEL
            )
            parcels.grouped("shard").map(write, parcels.types("shard")).collect()
            yield from stream.shards(passes=1)
