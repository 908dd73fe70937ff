import numpy as np
import pytest

from personas.tasks.not_run import NotRun


@pytest.mark.parametrize("algorithms", [2, 8])
def test_means_over_any_rows_are_those_of_the_full_table(algorithms):
    rng = np.random.default_rng(0)
    full = rng.normal(size=(60_000, 1)) + rng.normal(size=(60_000, algorithms))
    full[:20_000, 0] += 1
    sparse = np.where(rng.random(full.shape) < 0.7, np.nan, full)
    is_kept = np.isfinite(sparse).any(axis=1)
    filled = NotRun.of(sparse[is_kept]).filled(sparse[is_kept])[: is_kept[:20_000].sum()]
    np.testing.assert_allclose(filled.mean(axis=0), full[:20_000].mean(axis=0), atol=0.07)
