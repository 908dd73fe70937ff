"""Stage 7: embed the train rows on Spark, index them, and settle how neighbours decide."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.config import Settings
from personas.errors import SettingsError
from personas.method.encoding import Encoding
from personas.method.familiar import Familiar
from personas.method.index import build_index
from personas.method.rules import Memory
from personas.method.selector import Policy, Selector
from personas.method.space import Space
from personas.method.tuning import tune
from personas.stages import examples
from personas.stages.frames import (
    algorithms,
    array_column,
    collect,
    id_key,
    lowest,
    matrix,
    uniform,
)
from personas.storage.shared import Shared

log = logging.getLogger(__name__)

_ARRAYS = ("embedding", "errors", "leftover")
_RECALL_QUERIES = 300
_PERSONA_ROWS = 10_000


def embed(errors: DataFrame, space: Shared[Space]) -> DataFrame:
    def place(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = examples.to_examples(batch)
            placed = space.get().place(rows.features, rows.predictions, rows.fold)
            arrays = placed.embedding, rows.errors, space.get().leftover(rows, placed.expected)
            columns = [array_column(array.astype(np.float32)) for array in arrays]
            yield pa.record_batch([batch["row_id"], *columns], ["row_id", *_ARRAYS])

    rows = examples.example_columns(examples.in_split(errors, "train"))
    id_type = errors.schema["row_id"].dataType.simpleString()
    arrays = ", ".join(f"{name} array<float>" for name in _ARRAYS)
    return rows.mapInArrow(place, f"row_id {id_type}, {arrays}")


def build_selector(
    embeddings: DataFrame,
    rows: int,
    errors: DataFrame,
    space: Space,
    costs: Mapping[Any, float],
    encoding: Encoding,
    settings: Settings,
) -> tuple[Selector, dict[str, Any]]:
    ticket = uniform(F.col("row_id").cast("string"), salt="index").alias("ticket")
    indexed = embeddings.select(ticket, id_key().alias("key"), *_ARRAYS).where(
        F.col("ticket") < settings.index.max_rows / rows
    )
    table = collect(indexed)
    order = np.argsort(table["ticket"].to_numpy())[: settings.index.max_rows]
    vectors, known_errors, leftover = (matrix(table[name])[order] for name in _ARRAYS)
    memory = Memory(known_errors, leftover, table["key"].to_numpy()[order])
    del table

    validation = examples.validation_rows(errors, len(encoding.features))
    probes, widest_k = validation.tuning[:_RECALL_QUERIES], max(settings.select.k)
    queries = space.place(probes.features, probes.predictions).embedding
    index, facts = build_index(vectors, queries, widest_k, settings.index, settings.device)
    log.info(
        f"Indexed {facts['rows']:,} rows on {facts['device']} ({facts['kind']}); "
        f"recall {facts['recall']:.3f}"
    )

    names = algorithms(errors)
    if unpriced := set(names) - set(costs):
        raise SettingsError(f"select.costs lacks {', '.join(sorted(unpriced))}; give all or none")
    penalties = settings.select.cost_weight * np.array([costs[name] for name in names])
    policy = Policy.untuned(examples.mean_errors(errors), widest_k, penalties)
    untuned = Selector(space, index, memory, policy, None, Familiar(watched=encoding.plain_numbers))
    known = examples.examples_in(errors, "train", _PERSONA_ROWS, len(encoding.features))
    selector = tune(untuned, validation, settings.select, known, settings.seed)
    fallback = names[policy.standing[0]]
    if pick := selector.policy.pick:
        log.info(f"Picking by {pick.rule} among {pick.k} neighbours")
    else:
        log.warning(
            "Validation shows no gain beyond its noise, so every row falls back to the "
            f"single best model, {fallback}"
        )
    if settings.method == "informed" and selector.policy.blend is None:
        log.warning(f"The blend shows no gain beyond its noise, so it is {fallback}")
    return selector, facts


def lowest_keys(rows: DataFrame, count: int) -> np.ndarray:
    """Of the rows that the model learnt from."""
    learnt = rows.where(F.col("split").isin("pool", "train")).select(id_key().alias("key"))
    return np.asarray(collect(lowest(learnt, count, "key"))["key"].to_numpy())
