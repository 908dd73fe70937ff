import numpy as np
import pytest
from scipy.stats import rankdata

from personas.embedding.performance import from_regrets, riip_mpre
from personas.spark.stages.normalize import normalize


def performance(spark, labels, errors, splits=None, formula="riip_mpre", label_bounds=None):
    fields = ", ".join(f"a{position} double" for position in range(len(errors[0])))
    rows = [
        (row, splits[row] if splits else "train", float(label), tuple(map(float, errors[row])))
        for row, label in enumerate(labels)
    ]
    frame = spark.createDataFrame(
        rows, f"row_id int, split string, label double, errors struct<{fields}>"
    )
    normalised = normalize(frame, formula, label_bounds)
    return np.array([row.performance for row in sorted(normalised.collect())])


def test_values_worked_by_hand(spark):
    errors = [(8.5, 1.5), (0, 3), (0, 0), (3, 3), (12, 3)]
    expected = [(0.0098, 0.8333), (1, 0), (1, 1), (0.6667, 0.6667), (0, 0.6667)]
    found = performance(spark, [10] * 5, errors, label_bounds=(1, 10))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_only_train_labels_set_the_bounds(spark):
    found = performance(spark, [0, 10, 1_000], [(5, 5)] * 3, ["train", "train", "test"])
    assert found[0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("formula", ["riip_mpre", "riip", "regret", "rank", "error"])
def test_spark_agrees_with_numpy(spark, formula):
    rng = np.random.default_rng(0)
    label, errors = rng.uniform(-3, 3, 200), rng.integers(0, 8, (200, 5)).astype(float)
    riip = np.divide(errors.min(1, keepdims=True), errors, np.ones_like(errors), where=errors > 0)
    expected = {
        "riip_mpre": riip_mpre(errors, label),
        "regret": from_regrets(errors),
        "riip": riip,
        "rank": (5 - rankdata(errors, axis=1)) / 4,
        "error": errors,
    }
    np.testing.assert_allclose(
        performance(spark, label, errors, formula=formula), expected[formula], rtol=1e-6
    )
