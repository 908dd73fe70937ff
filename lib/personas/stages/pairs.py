"""Write equal numbers of the four kinds of pair. `embedding/pairing.py` draws them."""

from personas import caps
from personas.config import Settings
from personas.embedding.pairing import make_pairs, sampled
from personas.methods import method_for
from personas.training.context import Context, Facts


def resolved(settings: Settings) -> Facts:
    return {"training on pairs": method_for(settings).learns_from_pairs}


def perform(context: Context) -> Facts:
    settings, count = context.settings, context.rows_in("train")
    features = context.table("errors", "train").select("row_id", "features")
    performance = context.table("performance", "train")
    if not context.method.learns_from_pairs and (share := caps.SHOWN_PAIR_ROWS / count) < 1:
        # Then only the report reads the pairs, and it shows a few thousand.
        features, performance = (
            sampled(each, share, "shown").drop("id_text") for each in (features, performance)
        )
        rows = context.scratch.stash(features.join(performance, ["row_id"], "inner"))
        count = caps.SHOWN_PAIR_ROWS
    else:
        rows = features.join(performance, ["row_id"], "inner")
    made, facts = make_pairs(rows, count, settings.pairs, settings.seed, context.scratch)
    context.write_table("pairs", made)
    return facts
