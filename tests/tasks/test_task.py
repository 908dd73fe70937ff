"""One contract for every task, and what is particular to each."""

import numpy as np
import pytest

from personas.tasks.task import TASKS, Classification, PerformanceTable, Regression
from support import examples

ANSWERS, LABEL = np.array([[np.nan, -2, -1], [1, 4, 1]]), np.array([-2.0, 1])


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param]()


def test_a_missing_answer_is_never_better_than_another(task):
    answers, label = ANSWERS, LABEL
    if isinstance(task, Classification):
        answers, label = np.array([[[np.nan] * 2, [1, 0], [0.5, 0.5]]]), np.zeros(1)
    errors = task.errors(answers, label)
    assert errors[0, 0] == errors[0].max() > 0 == errors[0, 1]


@pytest.mark.parametrize("blends", [False, True])
def test_a_selection_has_a_pick_an_estimate_and_its_expected_loss(task, blends):
    columns = task.columns(blends)
    assert list(columns)[:2] == ["algorithm", "prediction"]
    assert {"estimate", "expected_loss"} < set(columns)
    assert ("blend" in columns) == (blends and task.has_predictions)


def test_calibration_counts_the_new_row_and_the_weights(task):
    scores = np.arange(1.0, 21)
    assert task.calibrate(scores, np.ones(20), 0.9) == 19
    assert task.calibrate(scores, np.r_[400, np.ones(19)], 0.9) == 1


def test_a_silent_model_is_judged_with_the_next_best_in_its_place():
    predictions = np.array([[0, 1, 9]] * 8 + [[np.nan, 1, 9]] * 2)
    rows = examples(np.zeros((10, 1)), predictions, np.zeros(10))
    assert rows.errors.mean(axis=0).tolist() == [1.8, 1, 9]
    assert rows.errors_in_use() == pytest.approx([0.2, 1, 9])
    assert rows.first_answering(np.array([0, 2, 1])).tolist() == [0] * 8 + [2] * 2


def test_a_missing_prediction_is_its_rows_worst_and_a_missing_run_the_tables():
    assert Regression().errors(ANSWERS, LABEL)[0, 0] == 1
    assert PerformanceTable().errors(ANSWERS, LABEL)[0, 0] == 3
    assert PerformanceTable().errors(np.array([[np.nan, 5]]), np.array([5])).tolist() == [[1, 0]]
