"""Build the `personas` table. Train rows word each description, and test rows give every figure."""

import numpy as np
import pandas as pd
import pyarrow as pa

from personas import caps
from personas.engine import Table
from personas.features.rows import by_algorithm, weight_of
from personas.ingest import ids
from personas.ingest.levels import FEWEST_SHARING
from personas.ingest.packing import matrix
from personas.model.predictor import Predictor
from personas.segments.cards import Cards
from personas.segments.descriptions import Topic
from personas.segments.traits import Group
from personas.store.legacy import format2
from personas.tasks.splits import period_start
from personas.tasks.task import Regression
from personas.training.context import Context
from personas.training.served_rows import served_rows
from personas.training.training_rows import RunData

_COLUMNS = (
    "persona size share description label_mean label_shares loss loss_low loss_high weights "
    "precision coverage best_algorithm errors gain gain_low gain_high confident bias differs holds "
    "by_period examples"
)


def persona_table(context: Context, predictor: Predictor) -> pd.DataFrame:
    personas = predictor.selector.personas
    space = predictor.selector.space
    decoder = context.run.part("decoder").get()
    assert personas
    assigned = context.table("selections").select("row_id", "persona")
    test = context.table("errors", "test").join(assigned, ["row_id"], "inner")
    sums = _sums(test, predictor)
    blocks, sizes = np.unique(sums["block"]), sums.groupby("persona")["rows"].sum()
    by_block = sums.set_index("block").drop(columns="rows")
    groups = [
        Group(
            by_block[by_block["persona"] == at].reindex(blocks, fill_value=0).to_numpy(float)[:, 1:]
        )
        for at in range(len(personas.best))
    ]
    starts = context.current["prepare"].get("periods")
    periods = [period_start(block, starts) for block in blocks] if starts else []
    names = predictor.pool.names
    usable = personas.usable or range(len(names))
    cards = Cards(groups, names, usable, space.single_best, space.task, periods)
    outcomes = _outcomes(context, predictor, range(len(groups))).to_dict("index")
    weights = np.zeros((len(groups), len(names))) if personas.weights is None else personas.weights

    judged = ids.sample(
        test.select("row_id", "features", "persona"),
        caps.DESCRIPTION_ROWS,
        len(decoder.encoding.features),
    )
    descriptions = personas.descriptions or format2.descriptions(
        predictor.selector, RunData(context).sample(caps.DESCRIPTION_ROWS // 2), decoder
    )
    records = []
    for persona, (best, description) in enumerate(zip(personas.best, descriptions, strict=True)):
        member, examples = judged["persona"].to_numpy() == persona, ""
        if isinstance(description, Topic):  # it is no rule, so it has no precision
            said, member, examples = member[:0], member[:0], "\n".join(description.examples)
        else:
            said = description.holds(matrix(judged["features"]), decoder)
        records.append(
            {
                "persona": persona,
                "size": sizes.get(persona, 0),
                "share": groups[persona].sizes.sum() / sums["weight"].sum(),
                "description": description.text(decoder)
                or ("all rows" if len(groups) == 1 else "no simple rule"),
                "examples": examples,
                "precision": member[said].mean() if said.any() else np.nan,
                "coverage": said[member].mean() if member.any() else np.nan,
                "weights": {n: w for n, w in zip(names, weights[persona], strict=True) if w},
                **outcomes[persona],
                **cards.figures(persona, best),
            }
        )
    table = pd.DataFrame(records, columns=_COLUMNS.split()).replace([np.inf, -np.inf], np.nan)
    # That the single best leads is news only if it is beaten elsewhere.
    table["confident"] &= (table["confident"] & (personas.best != space.single_best.best)).any()
    return _without_small_figures(table)


def _without_small_figures(table: pd.DataFrame) -> pd.DataFrame:
    """Empty the figures of any persona with under five test rows, which would give those away."""
    is_small = table["size"] < FEWEST_SHARING
    table.loc[is_small, table.filter(regex="^(label_mean|loss|gain|bias)").columns] = np.nan
    for name in ("label_shares", "errors", "by_period"):
        table[name] = [
            {} if small else own for own, small in zip(table[name], is_small, strict=True)
        ]
    return table


def _outcomes(context: Context, predictor: Predictor, numbers: range) -> pd.DataFrame:
    """Return how the rows of each persona turned out, and the loss of what was served there."""
    served, _ = served_rows(context, predictor)
    rows, classes = served.rows, predictor.inputs.classes
    found = served.by(rows["persona"]).drop(columns="coverage").reindex(numbers)

    def shares(persona: int) -> dict[str, float]:
        if not classes or (own := rows[rows["persona"] == persona]).empty:
            return {}
        sums = np.bincount(own["label"].astype(int), own["weight"], len(classes))
        return dict(zip(classes, sums / sums.sum(), strict=True))

    return found.assign(label_shares=list(map(shares, numbers)))


def _sums(test: Table, predictor: Predictor) -> pd.DataFrame:
    """Count the rows and add up a `Group`'s sums, by persona and block."""
    single = predictor.selector.space.single_best
    is_number = isinstance(predictor.selector.space.task, Regression)
    keys, sums = ["persona", "block"], [f"sum{at}" for at in range(1 + len(predictor.pool.names))]

    def summed(batch: pa.Table) -> pd.DataFrame:
        shortfall, weight = np.zeros(len(batch)), weight_of(batch)
        if is_number:
            missed = batch["label"].to_numpy() - by_algorithm(batch["predictions"])[:, single.best]
            shortfall = np.nan_to_num(missed / single.scale)
        values = weight[:, None] * np.column_stack([shortfall, by_algorithm(batch["errors"])])
        rows = batch.select(keys).to_pandas().assign(rows=1, weight=weight)
        return rows.join(pd.DataFrame(values, columns=sums)).groupby(keys, as_index=False).sum()

    figures = {"rows": pa.int64()} | dict.fromkeys(["weight", *sums], pa.float64())
    return test.drop("features").map(summed, test.types(*keys) | figures).sums_by(keys, figures)
