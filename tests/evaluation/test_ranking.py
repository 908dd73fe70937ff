import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

from personas.evaluation.ranking import ranking_figures


def scored(seed, rows=400, copies=1):
    rng = np.random.default_rng(seed)
    is_positive = rng.random(rows) < 0.2
    table = pd.DataFrame({"score": rng.normal(is_positive), "is_positive": is_positive})
    return pd.concat([table.assign(weight=1.0, block=table.index)] * copies)


def test_it_agrees_with_scikit_learn_on_ties_and_weights():
    rows = scored(0).round(1).assign(weight=np.arange(400) % 5 + 0.5)
    given = rows["is_positive"], rows["score"]
    expected = [
        f(*given, sample_weight=rows["weight"]) for f in (roc_auc_score, average_precision_score)
    ]
    assert ranking_figures(rows)[["auc", "average_precision"]].tolist() == pytest.approx(expected)


def test_the_interval_holds_the_truth_and_copies_do_not_narrow_it():
    found = pd.DataFrame(ranking_figures(scored(seed)) for seed in range(100))
    truth = norm.cdf(0.5**0.5)
    assert 88 <= ((found["auc_low"] < truth) & (truth < found["auc_high"])).sum() < 100
    assert ranking_figures(scored(0, copies=4)).tolist() == pytest.approx(found.iloc[0].tolist())


def test_rows_of_one_class_have_no_figures():
    assert ranking_figures(scored(0).assign(is_positive=False)).isna().all()
