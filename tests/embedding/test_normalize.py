import numpy as np
import pyarrow as pa
import pytest

from memory_engine import MemoryTable
from personas.stages.normalize import normalize


def performance(labels, errors, splits=None, formula="riip_mpre", label_bounds=None):
    rows = {
        "row_id": range(len(labels)),
        "split": splits or ["train"] * len(labels),
        "label": np.array(labels, float),
        "errors": [{f"a{at}": float(each) for at, each in enumerate(row)} for row in errors],
    }
    normalised = normalize(MemoryTable.of(pa.table(rows)), formula, label_bounds)
    return np.array(normalised.collect()["performance"].to_pylist())


def test_values_worked_by_hand():
    errors = [(8.5, 1.5), (0, 3), (0, 0), (3, 3), (12, 3)]
    expected = [(0.0098, 0.8333), (1, 0), (1, 1), (0.6667, 0.6667), (0, 0.6667)]
    found = performance([10] * 5, errors, label_bounds=(1, 10))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_only_train_labels_set_the_bounds():
    found = performance([0, 10, 1_000], [(5, 5)] * 3, ["train", "train", "test"])
    assert found[0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("riip", [[1, 1, 0.25], [0, 1, 0]]),
        ("regret", [[2 / 3, 2 / 3, 1 / 3], [0.5, 1, 1 / 3]]),
        ("rank", [[0.75, 0.75, 0], [0.5, 1, 0]]),
        ("error", [[1, 1, 4], [2, 0, 4]]),
    ],
)
def test_the_other_formulas(formula, expected):
    found = performance([0, 9], [(1, 1, 4), (2, 0, 4)], formula=formula)
    np.testing.assert_allclose(found, expected)
