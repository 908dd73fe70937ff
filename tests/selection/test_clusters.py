import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from personas.selection.clusters import Profiled, Profiler, find_personas


def rows_of(kinds, count, seed):
    """Rows whose mean errors are those of their kind, with a noisy view of them as the profile."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(kinds), size=count)
    means = np.array(kinds, float)[kind]
    profile = means.min(axis=1, keepdims=True) / means + rng.normal(0, 0.02, means.shape)
    features = np.column_stack([kind, rng.random(count)])
    return Profiled(features, profile, rng.exponential(means)), kind


@pytest.mark.parametrize("sees_predictions", [False, True])
@pytest.mark.parametrize(
    ("kinds", "best"),
    [
        pytest.param([[1, 3, 3], [3, 1, 3], [3, 3, 1]], [0, 1, 2], id="three winners"),
        pytest.param([[1, 1.5, 6], [1, 6, 1.5]], [0, 0], id="one winner, two runners-up"),
        pytest.param([[1, 1.5, 2]], [0], id="no pattern"),
    ],
)
def test_as_many_personas_as_kinds_of_row(kinds, best, sees_predictions):
    (train, _), (held, kind) = rows_of(kinds, 3_000, 0), rows_of(kinds, 1_000, 1)
    found = find_personas(
        Profiler(64, 0.1), train, held, np.arange(1_000), sees_predictions, seed=0
    )
    assert sorted(found.best) == best
    assert adjusted_rand_score(kind, found.assign(held.features, held.profile)) == 1
