"""Draw equal numbers of the four kinds of pair from the train rows.

Rows are hashed into small buckets and joined within each. The bucket size comes from the pairs
asked for and from how rare the rarest kind is, so the work follows the pairs and not rows squared.
"""

import logging
import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from personas import caps
from personas.config import PairSettings
from personas.embedding.pair_rules import KINDS, PairRules
from personas.engine import Scratch, Table, by_name, uniform
from personas.errors import SettingsError
from personas.ingest.packing import bytes_column, from_bytes, matrix
from personas.ingest.schema import plain

log = logging.getLogger(__name__)

_SPACES: dict[str, type[np.floating]] = {"performance": np.float64, "features": np.float32}
_DISTANCES = ("performance_distance", "feature_distance")
_SURPLUS = 1.2
_MOST_CANDIDATES_A_PAIR = 25
_SMALLEST_BUCKET = 8
_LARGEST_BUCKET = 1_000


def make_pairs(
    train: Table, rows: int, settings: PairSettings, seed: int, scratch: Scratch
) -> tuple[Table, dict[str, Any]]:
    """Draw equally many pairs of each kind, and return them with facts about the draw.

    `train` has `row_id`, `features` and `performance`. `draw` numbers the pairs of a kind.
    """
    probe = _candidates(train, rows, caps.PROBE_PAIRS, f"probe {seed}", seed)
    probed = probe.select(*_DISTANCES).collect()
    by_performance, by_features = (column.to_numpy() for column in probed.columns)
    rules = PairRules.of(by_performance, by_features, settings)
    shares = {
        kind: float(rules.is_kind(kind, by_performance, by_features).mean()) for kind in KINDS
    }
    is_strict = settings.performance.absolute or settings.features.absolute
    shares = _present(shares, is_strict, by_performance, by_features)

    asked = min(settings.count, int(settings.per_row * rows))
    each = max(asked // len(KINDS), 1)
    needed = _SURPLUS * each / min(shares.values())
    wanted = max(min(needed, _MOST_CANDIDATES_A_PAIR * asked), caps.PROBE_PAIRS)
    available = min(wanted, rows * min(rows, _LARGEST_BUCKET) / 2)
    # Thinning the common kinds first keeps the surplus out of the shuffle.
    keep = {kind: (_SURPLUS * each + 50) / (available * share) for kind, share in shares.items()}

    def kinds(batch: pa.Table) -> dict[str, np.ndarray]:
        random_draw, *distances = (batch[name].to_numpy() for name in ("random_draw", *_DISTANCES))
        is_kept = [rules.is_kind(kind, *distances) & (random_draw < keep[kind]) for kind in keep]
        return {"kind": np.select(is_kept, list(keep), "")}

    candidates = _candidates(train, rows, wanted, _salt(seed), seed)
    found = scratch.stash(candidates.add(kinds).where("kind", "!=", ""))
    counts = dict.fromkeys(shares, 0) | found.counts_by("kind")
    counts = _present(counts, is_strict, by_performance, by_features)
    rarest = min(counts, key=counts.__getitem__)
    if counts[rarest] < 0.9 * each:
        log.warning(
            f"Only {counts[rarest]:,} pairs of each kind, not {each:,}: {rarest} is "
            f"{shares[rarest]:.2%} of all pairs. {_advice(rarest)}"
        )
    each = min(each, counts[rarest])
    numbered = found.numbered("draw", ["kind"], ["random_draw", "left_id", "right_id"])
    pairs = numbered.where("draw", "<", each + 1).select(
        "left_id", "right_id", "kind", "draw", *_DISTANCES
    )
    pairs = pairs.add(lambda batch: {"draw": batch["draw"].to_numpy() - np.int32(1)})
    log.info(f"{each:,} pairs of each of {len(counts)} kinds")
    facts = {"pairs": each * len(counts), "row_share": _bucketing(rows, wanted)[1]}
    return pairs, facts | asdict(rules)


def perhaps_paired(rows: Table, facts: dict[str, Any], seed: int) -> Table:
    """Keep every row that is in a pair, and of a large table few others, with no join."""
    return sampled(rows, facts.get("row_share", 1), _salt(seed)).drop("id_text")


def _salt(seed: int) -> str:
    return f"pairs {seed}"


def sampled(rows: Table, share: float, salt: str) -> Table:
    """Keep this share of the rows, which is the same in every table. Add their `id_text`."""
    return rows.with_text("id_text", "row_id").thinned(share, "id_text", salt=f"{salt} sample")


def _bucketing(rows: int, wanted: float) -> tuple[float, float]:
    """Return the rows in a bucket, and the share of all rows that buckets take in."""
    size = min(max(2 * wanted / rows, _SMALLEST_BUCKET), _LARGEST_BUCKET)
    return size, min(1.0, 2 * wanted / (rows * size))


def _candidates(train: Table, rows: int, wanted: float, salt: str, seed: int) -> Table:
    """Return about `wanted` different pairs, each with a `random_draw` and its distances."""
    size, share = _bucketing(rows, wanted)
    buckets = math.ceil(rows * share / size) if size > rows / 2 else int(rows * share / size)

    def place(batch: pa.Table) -> dict[str, Any]:
        return {
            "bucket": (uniform(batch["id_text"], salt=salt) * max(buckets, 1)).astype(np.int64),
            "side": uniform(batch["id_text"], salt=f"{salt} side"),
            "id": batch["row_id"],
            **{name: bytes_column(matrix(batch[name]).astype(_SPACES[name])) for name in _SPACES},
        }

    joined = (
        sampled(train.select("row_id", *_SPACES), share, salt).map(place).paired("bucket", "side")
    )
    joined = joined.drawn("random_draw", "left_id", "right_id", salt=f"ticket {seed}")
    return joined.drop("left_bucket", "right_bucket", "left_side", "right_side").map(_measured)


def _measured(pairs: pa.Table) -> dict[str, Any]:
    found = by_name(pairs.select(["left_id", "right_id", "random_draw"]))
    for distance, (space, dtype) in zip(_DISTANCES, _SPACES.items(), strict=True):
        left, right = (
            from_bytes(plain(pairs[f"{end}_{space}"]), dtype) for end in ("left", "right")
        )
        found[distance] = np.square(left - right).sum(axis=1, dtype=np.float64)
    return found


def _present(
    amounts: dict[str, Any], is_strict: bool, by_performance: np.ndarray, by_features: np.ndarray
) -> dict[str, Any]:
    """Return the amounts of the kinds of pair that occur, or refuse margins that leave one out.

    Under quantile margins, a kind is missing by the table's nature and not by a mistake.
    """
    missing = [kind for kind, amount in amounts.items() if not amount]
    if missing and (is_strict or len(missing) == len(amounts)):
        performance, features = (
            "{:.3g} to {:.3g}".format(*np.quantile(distances, [0.1, 0.9]))
            for distances in (by_performance, by_features)
        )
        raise SettingsError(
            f"the margins yield no {' or '.join(missing)} pairs. {_advice(missing[0])} "
            f"Most squared distances are {performance} in performance and {features} in features"
        )
    if missing:
        log.warning(f"Rows are too much alike to give any {' or '.join(missing)} pairs")
    return {kind: amount for kind, amount in amounts.items() if amount}


def _advice(kind: str) -> str:
    changes = (
        f"raise pairs.{space}.close" if close else f"lower pairs.{space}.far"
        for space, close in zip(("performance", "features"), KINDS[kind], strict=True)
    )
    return f"To get more, {' or '.join(changes)}."
