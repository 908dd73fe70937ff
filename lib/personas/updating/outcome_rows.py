"""Encode the table of late outcomes as one model would."""

import numpy as np
import pandas as pd

from personas import caps
from personas.engine import Scratch, Table
from personas.ingest import names
from personas.ingest.packing import matrix
from personas.model.predictor import Predictor
from personas.monitoring.outcomes import LateOutcomes
from personas.updating import stored_cells
from personas.updating.ledger import OUTCOME_FACTS, OUTCOME_KEYS


def collected(
    entries: Table, model: Predictor, scratch: Scratch
) -> tuple[LateOutcomes, np.ndarray]:
    """Return each algorithm's newest outcomes as the model encodes them, and each one's update.

    One that was trained on when its outcomes came, and is no longer, has been retired.
    """
    trained, encoding = model.as_trained().pool.names, model.inputs.encoding
    columns, width = encoding.columns, len(encoding.features)
    entries = entries.where("weight", ">", 0).filter(lambda batch: stored_cells.has(batch, columns))
    joins = entries.aggregate(["algorithm"], joins=("max", "joins")).collect().sort_by("algorithm")
    called = {
        each["algorithm"]: known or each["algorithm"]
        for each in joins.to_pylist()
        if (known := names.find(each["algorithm"], trained)) or each["joins"]
    }
    every = list(dict.fromkeys([*trained, *called.values()]))
    most = min(caps.LATE_OUTCOME_ROWS, caps.LATE_OUTCOME_CELLS // width // len(every))
    entries = entries.where("algorithm", "in", list(called))
    placed = entries.numbered("place", ["algorithm"], ["-changed", "content", "row_id"])
    newest = scratch.stash(placed.where("place", "<", most + 1))

    schema = model.inputs.learnt.only([each.name for each in columns])
    distinct = newest.numbered("rank", ["content"], []).where("rank", "==", 1)
    encoded = distinct.map(
        lambda batch: {
            "same": batch["content"],
            "features": stored_cells.parsed(batch, schema).features(encoding),
        }
    ).collect()
    found = newest.select(*OUTCOME_KEYS, *OUTCOME_FACTS, "changed").collect().to_pandas()
    # In the order of a hash, so that nothing follows the partitioning.
    by_row_id = found.groupby(["content", "row_id"])
    rows = by_row_id["content"].first().to_numpy()
    place = (
        by_row_id.ngroup().to_numpy(int),
        pd.Index(every).get_indexer(found["algorithm"].map(called)),
    )

    def by_row(values: pd.Series) -> np.ndarray:
        laid_out = np.full((len(rows), len(every)), np.nan)
        laid_out[place] = values
        return laid_out

    features = np.empty((0, width), np.float32)
    if len(rows):
        at = pd.Index(encoded["same"].to_numpy()).get_indexer(rows)
        features = matrix(encoded["features"])[at]
    parts = found["result"], found["cost"], found["propensity"].fillna(1), found["weight"]
    return LateOutcomes(every, features, *map(by_row, parts)), by_row(found["changed"])
