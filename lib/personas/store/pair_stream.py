"""Write batches as Parquet shards on the executors, and stream them back through Petastorm.

The shards are plain files of their own. Pointed at a Delta folder, Petastorm would also read
the files of overwritten versions.
"""

import io
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from personas.filesystem import files
from personas.store.petastorm_adapter import make_batch_reader

SHARD_VALUES = 2_000_000

_SHARDS_AHEAD = 4
_SCHEMA = pa.schema([pa.field("pairs", pa.float32(), nullable=False)])


@dataclass(frozen=True)
class PairStream:
    """Write shards to Parquet, and stream them back through Petastorm.

    A shard is a float32 array of rows, of pairs with two ends, or of batches of rows.
    """

    folder: str
    shape: tuple[int, ...]  # of one row, pair or batch

    def write_shard(self, number: int, shard: np.ndarray) -> None:
        # One plain column without nulls, so that reading it is little more than a copy.
        table = pa.table([shard.ravel()], schema=_SCHEMA)
        buffer = io.BytesIO()
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        pq.write_table(table, buffer, row_group_size=shard.size, **plain)
        files.write(f"{self.folder}/shard-{number:06d}.parquet", buffer.getvalue())

    def shards(self, passes: int | None = None) -> Generator[np.ndarray, None, None]:
        """Yield the shards so many times, or without end. A few are in memory at a time."""
        names = [name for name in files.names_in(self.folder) if name.startswith("shard-")]
        with make_batch_reader(
            *files.locate(self.folder),
            names,
            # More workers, or Petastorm's own shuffle, would make the order depend on timing.
            workers_count=1,
            shuffle_row_groups=False,
            results_queue_size=_SHARDS_AHEAD,
            num_epochs=passes,
        ) as reader:
            for shard in reader:
                yield shard.pairs.reshape(-1, *self.shape)
