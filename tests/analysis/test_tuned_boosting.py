import numpy as np

from personas.analysis.tuned_boosting import TunedBoosting
from personas.features.blocks import Blocks
from personas.tasks.losses import AbsoluteError
from support import examples


def test_it_learns_categories_and_gaps_in_the_labels_own_units():
    rng = np.random.default_rng(0)
    level, x = (
        rng.integers(30, size=3_000),
        np.where(rng.random(3_000) < 0.2, -1, rng.random(3_000)),
    )
    label = 1e6 + 1e3 * (level % 2 + np.where(x < 0, 2, x))
    rows = examples(
        np.column_stack([level / 30, x]).astype(np.float32), np.zeros((3_000, 1)), label
    )
    train, blocks = rows[:2_000], Blocks((1,), (), {0: 30})
    model = TunedBoosting.fit(
        train.features, train.label, rows[2_000:2_500], blocks, AbsoluteError(), 100, 0
    )
    assert np.abs(model.predict(rows.features) - label)[2_500:].mean() < 30
