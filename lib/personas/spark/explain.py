"""Why one of a run's rows got its algorithm."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from personas.analysis.explanations import Explanation
from personas.errors import InputError
from personas.features.decoding import Decoder
from personas.selection.predictor import Predictor
from personas.spark import samples, tables
from personas.spark.frames import as_array, collect, id_key, matrix, raw_column, raw_frame
from personas.spark.progress import Progress
from personas.store import model_files
from personas.store.run_folder import RunFolder

_NEIGHBOURS = 5


def explain(spark: SparkSession, run: RunFolder, row_id: object) -> Explanation:
    """By the model that made the run's `selections`."""
    Progress(run).require("evaluate")
    version, rows = run.stages["index"]["model"], tables.read(spark, run.table("rows"))
    predictor = model_files.load(model_files.manifest(run.models, version))
    selector, names, decoder = predictor.selector, predictor.pool.names, run.part("decoder").get()
    matching = rows.where(F.col("row_id").cast("string") == str(row_id))
    row = collect(
        matching.select("split", "features", raw_column(rows).alias("raw"), id_key().alias("key"))
    )
    if len(row) == 0:
        raise InputError(
            f"the run has no row with the id {str(row_id)!r}; ids are in its table rows"
        )

    features, raw = matrix(row["features"]), raw_frame(row)
    predictions = predictor.pool.predict(features, raw)
    [found] = selector.look_up(features, predictions)
    [chosen] = predictor.select(features, raw).to_dict("records")
    rule = selector.policy.pick
    algorithms = pd.DataFrame(
        {
            "expected_error": found.expected_errors(rule)[0],
            "prediction" if selector.space.task.has_predictions else "value": predictions[0],
        },
        pd.Index(names, name="algorithm"),
    ).iloc[found.ranking(rule, selector.policy)[0]]
    expected = algorithms["expected_error"]
    pick = chosen["algorithm"] or expected.index[0]

    assert selector.indexed.keys is not None
    keys = selector.indexed.keys[found.neighbours.positions[0]]
    distances = pd.Series(np.sqrt(found.neighbours.distances[0], dtype=float), keys)
    distances = distances[keys != row["key"][0].as_py()].iloc[:_NEIGHBOURS]
    near = _rows_with(tables.read(spark, run.table("errors")), distances.index, predictor)
    ids = pd.Index(near["row_id"].to_pylist(), name="row_id")
    neighbours = {
        "distance": distances[near["key"].to_numpy()].to_numpy() / selector.novelty.mean,
        "label": near["label"].to_numpy(),
        "best_algorithm": np.array(names)[matrix(near["errors"]).argmin(axis=1)],
    }

    personas = tables.read(spark, run.table("personas")).where(
        F.col("persona") == int(chosen["persona"])
    )
    beyond = np.array(selector.novelty.watched, int)[selector.novelty.out_of_range(features)[0]]
    return Explanation(
        row_id=str(row_id),
        split=row["split"][0].as_py(),
        model=version,
        algorithm=chosen["algorithm"],
        reason=(
            f"It was picked by the rule {rule.rule}, among {rule.k} neighbours."
            if rule
            else "Validation showed no gain from selection, so every row gets the single best."
        ),
        margin=float(expected.drop(pick).iloc[0] - expected[pick]),
        algorithms=algorithms,
        neighbours=pd.DataFrame(neighbours, ids),
        values=_in_words(
            np.vstack([features, matrix(near["features"])]), ["this row", *ids], decoder
        ),
        persona=int(chosen["persona"]),
        description=personas.select("description").collect()[0][0],
        distance=chosen["remoteness"],
        unusual=bool(chosen["unusual"]),
        out_of_range=list(map(decoder.title, beyond)),
    )


def _rows_with(errors: DataFrame, keys: pd.Index, predictor: Predictor) -> pa.Table:
    """The train rows with these keys, in their order."""
    train = samples.in_split(errors, "train").withColumn("key", id_key())
    vector = as_array("errors", predictor.pool.names).alias("errors")
    table = collect(
        train.where(F.col("key").isin(keys.tolist())).select(
            "row_id", "key", "label", "features", vector
        )
    )
    return table.take(np.argsort(keys.get_indexer(table["key"].to_numpy())))


def _in_words(features: np.ndarray, headings: list[object], decoder: Decoder) -> pd.DataFrame:
    cells = {
        decoder.title(at): [decoder.text(at, value) for value in decoder.values(features, at)]
        for at, feature in enumerate(decoder.encoding.features)
        if feature.part == "value"
    }
    return pd.DataFrame(cells, headings).T
