import numpy as np
import pandas as pd
import pytest

from personas import PersonaSelector, PersonasError
from support import solver_runs


def test_short_tries_go_first_and_a_second_solver_covers_for_the_pick():
    runs, new = solver_runs(600), solver_runs(60, seed=1)
    selector = PersonaSelector(cutoff=100).fit(runs[["kind"]], runs.filter(like="time_"))
    for kind, schedule in zip(new["kind"], selector.schedule(new), strict=True):
        solvers, seconds = pd.DataFrame(schedule).to_dict("list").values()
        assert sum(seconds) == pytest.approx(100)
        if kind == "easy":
            assert solvers == ["time_steady"]
        elif kind == "lucky":
            assert (solvers, seconds[0]) == (["time_quick", "time_steady"], 1)
        else:
            assert (set(solvers), min(seconds) > 25) == ({"time_steady", "time_deep"}, True)


def test_a_timeout_is_the_same_however_it_is_written():
    runs = solver_runs(120)
    times = runs.filter(like="time_")
    found = [
        PersonaSelector(cutoff=100).fit(runs[["kind"]], times.replace(100, each)).schedule(runs)
        for each in (100, 1_000, np.nan)
    ]
    assert found[0].tolist() == found[1].tolist() == found[2].tolist()


def test_few_rows_get_one_solver_and_no_cutoff_no_schedule():
    features, times = pd.DataFrame({"x": [1, 2]}), pd.DataFrame({"a": [9, 10], "b": [9.5, 9.9]})
    schedules = PersonaSelector(cutoff=10).fit(features, times).schedule(features)
    assert schedules.tolist() == [[{"algorithm": "b", "seconds": 10}]] * 2
    with pytest.raises(PersonasError, match="needs the cutoff"):
        PersonaSelector().fit(features, times).schedule(features)
