"""One contract for every task, and what is particular to each."""

import numpy as np
import pytest

from personas.tasks.task import TASKS, PerformanceTable, Regression

ANSWERS, LABEL = np.array([[np.nan, -2, -1], [1, 4, 1]]), np.array([-2.0, 1])


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param]()


def test_a_missing_answer_is_never_better_than_another(task):
    errors = task.errors(ANSWERS, LABEL)
    assert errors[0, 0] == errors[0].max() > 0
    assert errors[1].tolist() == [0, task.loss(1, 4), 0]


@pytest.mark.parametrize("blends", [False, True])
def test_a_selection_has_a_pick_and_an_interval_only_round_a_blend(task, blends):
    columns = task.columns(blends)
    assert list(columns)[:2] == ["algorithm", "prediction"]
    assert ("lower" in columns, "ranking" in columns) == (blends, not task.has_predictions)


def test_calibration_counts_the_new_row(task):
    assert task.calibrate(np.arange(1.0, 21), 0.9) == 19


def test_a_missing_prediction_is_its_rows_worst_and_a_missing_run_the_tables():
    assert Regression().errors(ANSWERS, LABEL)[0, 0] == 1
    assert PerformanceTable().errors(ANSWERS, LABEL)[0, 0] == 3
    assert PerformanceTable().errors(np.array([[np.nan, 5]]), np.array([5])).tolist() == [[1, 0]]
