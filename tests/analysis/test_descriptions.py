import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from personas.analysis.descriptions import describe
from personas.features.column_kinds import infer_schema
from personas.features.decoding import Decoder, spellings_in
from personas.features.encoding import Encoding
from personas.features.spellings import Hints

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
    table = pa.Table.from_pandas(LOANS)
    schema, _ = infer_schema(table, Hints())
    parsed, columns = schema.parse(table), list(schema.columns)
    encoding = Encoding.fit(parsed, columns, len(table))
    features, member = encoding.transform(parsed), LOANS.eval(rule).to_numpy()
    description = describe(features, member, Decoder(encoding, spellings_in(table, schema)))
    assert set(str(description).split(", ")) == parts
    assert (description.holds(features) == member).all()
