"""Write equal numbers of the four kinds of pair. `embedding/pairing.py` draws them."""

from personas.embedding.pairing import make_pairs
from personas.training.context import Context, Facts


def perform(context: Context) -> Facts:
    settings, count = context.settings, context.rows_in("train")
    features = context.table("errors", "train").select("row_id", "features")
    rows = features.join(context.table("performance", "train"), ["row_id"], "inner")
    made, facts = make_pairs(rows, count, settings.pairs, settings.seed, context.scratch)
    context.write_table("pairs", made)
    return facts
