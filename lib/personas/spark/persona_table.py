"""The `personas` table. Train rows word each description, and test rows give every figure."""

from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from personas.analysis.descriptions import describe
from personas.features.decoding import Decoder
from personas.selection.predictor import Predictor
from personas.selection.significance import margin
from personas.spark import samples
from personas.spark.frames import collect, matrix

_SAMPLE_ROWS = 10_000
_CONFIDENCE = 0.975


def persona_table(
    errors: DataFrame, selections: DataFrame, predictor: Predictor, decoder: Decoder
) -> pd.DataFrame:
    selector, names = predictor.selector, predictor.pool.names
    assert selector.personas
    assigned = selections.select("row_id", "persona")
    test = samples.in_split(errors, "test").join(assigned, "row_id", "inner")
    sums = (F.sum(F.col("errors")[name]).alias(f"e{at}") for at, name in enumerate(names))
    by_block = test.groupBy("persona", "block").agg(F.count("*").alias("size"), *sums)
    totals = collect(by_block).to_pandas().sort_values(["persona", "block"])

    width = len(decoder.encoding.features)
    judged = samples.sample(test.select("row_id", "features", "persona"), _SAMPLE_ROWS, width)
    known = samples.examples_in(errors, "train", _SAMPLE_ROWS // 2, width)
    known_persona = selector.decide(known.features, known.predictions).persona
    assert known_persona is not None

    is_alone, single_best = len(selector.personas.best) == 1, selector.space.baseline.best
    records = []
    for persona, best in enumerate(selector.personas.best):
        description = describe(known.features, np.equal(known_persona, persona), decoder)
        said = description.holds(matrix(judged["features"]))
        member = judged["persona"].to_numpy() == persona
        own = totals[totals["persona"] == persona].drop(columns=["persona", "block"])
        sizes = own.pop("size").to_numpy()
        figures = _figures(own.to_numpy(), sizes, best, single_best, names)
        records.append(
            {
                "persona": persona,
                "size": sizes.sum(),
                "share": sizes.sum() / totals["size"].sum(),
                "description": str(description) or ("all rows" if is_alone else "no simple rule"),
                "precision": _ratio((said & member).sum(), said.sum()),
                "coverage": _ratio((said & member).sum(), member.sum()),
                **figures,
            }
        )
    table = pd.DataFrame(records).replace([np.inf, -np.inf], np.nan)
    # That the single best leads is news only if it is beaten elsewhere.
    table["confident"] &= (table["confident"] & (selector.personas.best != single_best)).any()
    return table


def _figures(
    errors: np.ndarray, sizes: np.ndarray, best: int, single_best: int, names: list[str]
) -> dict[str, Any]:
    """`errors` are sums by block. Where the single best leads, it must beat the runner-up."""
    mae = np.array([_ratio(total, sizes.sum()) for total in errors.sum(axis=0)])

    def doubt(other: int) -> float:
        return margin(errors[:, other] - errors[:, best], sizes, _CONFIDENCE)

    runner_up = next(int(position) for position in np.argsort(mae) if position != best)
    rival = runner_up if best == single_best else single_best
    gain = _ratio(mae[single_best] - mae[best], mae[single_best])
    reach = _ratio(doubt(single_best), mae[single_best])
    return {
        "best_algorithm": names[best],
        "errors": dict(zip(names, mae, strict=True)) if sizes.any() else {},
        "gain": gain,
        "gain_low": gain - reach,
        "gain_high": gain + reach,
        "confident": bool(mae[rival] - mae[best] > doubt(rival)),
    }


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan
