import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from personas.features.decoding import Decoder, spellings_in
from personas.features.encoding import Encoding
from personas.ingest.column_kinds import infer_schema
from personas.ingest.spellings import Hints
from personas.segments.clusters import by_columns
from personas.segments.descriptions import (
    Description,
    best_clause,
    large_categories,
    of_leaves,
    readable_columns,
)
from personas.segments.leaves import Leaves

RNG = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "term": RNG.choice([" 36 months", " 60 months"], 3_000),
        "grade": RNG.choice(list("ABCDEFG"), 3_000),
        "state": RNG.choice(["Ohio", "Iowa", "Utah", "Maine", "Texas"], 3_000),
        "amount": RNG.integers(1, 21, 3_000) * 5_000,
        "debt": np.where(RNG.random(3_000) < 0.3, np.nan, RNG.random(3_000)),
        "verified": RNG.integers(2, size=3_000),
    }
)
TABLE = pa.Table.from_pandas(LOANS)
SCHEMA, _ = infer_schema(TABLE, Hints())
ENCODING = Encoding.fit(SCHEMA.parse(TABLE), list(SCHEMA.columns), len(TABLE))
FEATURES = ENCODING.transform(SCHEMA.parse(TABLE))
DECODER = Decoder(ENCODING, spellings_in(TABLE, SCHEMA))


@pytest.mark.parametrize(
    ("rule", "parts"),
    [
        ("term == ' 60 months' and grade >= 'E'", {"term = 60 months", "grade E to G"}),
        ("amount >= 70000", {"amount ≥ 70,000"}),
        ("20000 <= amount <= 40000", {"amount 20,000 to 40,000"}),
        ("state in ['Iowa', 'Utah']", {"state = Iowa or Utah"}),
        ("state != 'Ohio'", {"state is not Ohio"}),
        ("verified == 1", {"verified = 1"}),
        ("debt != debt", {"debt = empty"}),
    ],
)
def test_a_planted_rule_comes_back_in_the_users_words(rule, parts):
    member = LOANS.eval(rule).to_numpy()
    description = Description((best_clause(FEATURES, member, DECODER, range(6)),))
    assert set(description.text(DECODER).split(", ")) == parts
    assert (description.holds(FEATURES, DECODER) == member).all()


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("term == ' 60 months' and grade >= 'E'", "grade E to G, term = 60 months"),
        ("20000 <= amount <= 40000", "amount 20,000 to 40,000"),
        ("state >= 'Ohio'", "state is not Iowa or Maine"),
        ("verified == 1 or amount >= 90000", "all other rows"),
        ("not debt > 0.5", "debt ≤ 0.5 or empty"),
        ("debt == debt", "debt is not empty"),
    ],
)
def test_the_leaves_of_a_tree_are_told_by_their_paths(rule, text):
    member = LOANS.eval(rule).to_numpy()
    groups = by_columns(FEATURES, member + RNG.normal(0, 0.01, 3_000), readable_columns(DECODER), 0)
    leaves = pd.Series(member).groupby(groups.of(FEATURES, FEATURES)).all().to_numpy()
    others = (tree := Leaves(groups.from_features, FEATURES)).as_rules(np.flatnonzero(~leaves))
    description, *_ = of_leaves(tree, FEATURES, [np.flatnonzero(leaves), *others], DECODER)
    assert description.text(DECODER) == text
    assert (description.holds(FEATURES, DECODER) == member).mean() > 0.995


def test_a_rule_names_a_set_of_levels_that_the_alphabet_keeps_apart():
    zones = pa.table(
        {
            "zone": np.random.default_rng(0).choice(
                [f"zone {a}{b}" for a in "abcde" for b in "xyz"], 3_000
            )
        }
    )
    schema, _ = infer_schema(zones, Hints())
    encoding = Encoding.fit(schema.parse(zones), list(schema.columns), 3_000)
    features, decoder = encoding.transform(schema.parse(zones)), Decoder(encoding, {})
    is_airport = np.isin(zones["zone"], ["zone ay", "zone cx", "zone ey"])
    groups = by_columns(
        features,
        np.column_stack([is_airport, ~is_airport]) * 1.0,
        [0],
        0,
        large_categories(decoder),
    )
    leaves = pd.Series(is_airport).groupby(groups.of(features, features)).all().to_numpy()
    own = [np.flatnonzero(leaves), np.flatnonzero(~leaves)]
    description, _ = of_leaves(groups.leaves(features), features, own, decoder)
    assert description.text(decoder) == "zone = zone ay or zone cx or zone ey"
