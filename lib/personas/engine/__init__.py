"""Describe what the stages may ask of Spark, in terms that need no JVM."""

from personas.engine.batches import as_batch, as_mask, by_name, matching, replaced, with_columns
from personas.engine.engine import BATCH, Engine, Opened
from personas.engine.hashing import uniform, xxhash64
from personas.engine.scratch import Scratch, scratch_in
from personas.engine.shared import Shared
from personas.engine.table import ROWS, Figure, Table
