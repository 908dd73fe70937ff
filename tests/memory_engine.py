"""The local engine, made to stand in for Spark in training too, so that most tests need no JVM.

`spark/test_contract.py` holds it to Spark's behaviour. Tables are real Delta tables, which Spark
can read. Rows are handed over in small batches, so that nothing can count on seeing them all.
"""

import pyarrow as pa
from deltalake import write_deltalake

from personas import threads
from personas.engine import BATCH, batches, delta
from personas.local.engine import LocalEngine
from personas.local.table import LocalTable


class MemoryTable(LocalTable):
    BATCH_ROWS = 1_700

    def stream(self, step, schema):
        def as_in_a_task(given):
            with threads.for_rows(0):
                return list(step(given))

        return super().stream(as_in_a_task, schema)


class MemoryEngine(LocalEngine):
    TABLE, cores = MemoryTable, 2

    def __init__(self):
        super().__init__(spark=None)

    def write(self, rows, location, batch=None, partition=None):
        """Write any columns, where the local engine would hand them to Spark."""
        rows = rows.collect()
        if batch is not None:
            rows = batches.with_columns(rows, **{BATCH: batch})
            if self.is_table(location):
                stored = delta.read(location)
                if BATCH in stored.column_names:
                    stored = stored.filter(~batches.matching(stored[BATCH], "==", batch))
                rows = pa.concat_tables([stored, rows], promote_options="permissive")
        write_deltalake(
            location, rows, mode="overwrite", schema_mode="overwrite", partition_by=partition
        )
