"""What the release of format 2 stored still opens whole, and a program written for it runs."""

import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import freezing_2
import program_2
from frozen import in_any_release, unpacked
from personas import PersonasError, load
from support import personas, public_data, table

NUMBERS = ["x", "z (m)"]


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return unpacked(2, tmp_path_factory)


@pytest.fixture(scope="module")
def expected(frozen):
    return json.loads((frozen / "expected.json").read_text())


@pytest.fixture(scope="module")
def rows(frozen):
    return pd.read_parquet(frozen / "rows.parquet")


@pytest.fixture(scope="module")
def new(frozen):
    return pd.read_parquet(frozen / "new.parquet")


def assert_close(found, expected):
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), check_dtype=False)


def assert_same_answers(run, name, new, expected, **corrected):
    """Later releases may add columns, selectors and a summary."""
    found, wanted = freezing_2.answers(load(run), name, new), expected[name] | corrected
    for key, compare in (("predicted", assert_close), ("mae", np.testing.assert_allclose)):
        now, then = found.pop(key), wanted.pop(key)
        compare(*([each[column] for column in then] for each in (now, then)))
    found["explanation"] = re.sub(r"Its neighbours are chiefly.*\n", "", found["explanation"])
    assert in_any_release(found.pop("explanation")) == in_any_release(wanted.pop("explanation"))
    assert found == wanted


@pytest.mark.parametrize("name", freezing_2.RUNS)
def test_a_run_answers_resumes_retrains_and_rolls_back(
    spark, frozen, expected, rows, new, name, tmp_path, capsys
):
    run = shutil.copytree(frozen / name, tmp_path / name)
    personas("status", "--run", run)
    assert capsys.readouterr().out.count(" current ") == 11
    assert_same_answers(run, name, new, expected)
    select = ("select", "--run", run, "--input", frozen / "new.parquet")
    personas(*select, "--output", tmp_path / "picks")
    assert (
        table(tmp_path / "picks")["algorithm"].tolist() == expected[name]["predicted"]["algorithm"]
    )

    personas("evaluate", "--run", run, "--force")
    verdict = load(run).verdict
    # That release named rivals which it could not serve.
    assert verdict == expected[name]["verdict"] or "not per-row" in expected[name]["verdict"]
    assert_same_answers(run, name, new, expected, verdict=verdict)
    if name != "informed":  # retraining and rolling back are the same for every method
        return

    own = {
        "tree": DecisionTreeRegressor(),
        "line": LinearRegression().fit(new[NUMBERS][3:], new["y"][3:]),
    }
    changes = {"train.min_steps": 24, "evaluate.rivals": False, "publish.tolerance": 9}
    retrained = freezing_2.train(name, rows, run, own, **changes)
    assert set(retrained.predict(new)["model"]) == {"2"}
    personas("publish", "--run", run, "--model", 1)
    then = expected[name]["predicted"]
    assert_close(retrained.predict(new, True)[list(then)], then)
    assert retrained.verdict == verdict
    assert retrained.report == (frozen / name / "report.html").read_text()


@pytest.mark.parametrize("stage", ["fit", "score", "index"])
def test_a_stage_builds_on_what_the_release_left(frozen, stage, tmp_path):
    run = shutil.copytree(frozen / "route", tmp_path / "run")
    personas(stage, "--run", run, "--force")
    if stage == "fit":  # its folds are drawn anew
        assert_close(*(table(each / "regressors")["algorithm"] for each in (run, frozen / "route")))
        return
    name, column = {
        "score": ("errors", "errors"),
        "index": ("embeddings", "embedding"),
    }[stage]
    assert_close(*(table(each / name)[column].tolist() for each in (run, frozen / "route")))


def test_a_changed_manifest_is_refused(frozen, new, tmp_path):
    manifest = shutil.copytree(frozen / "informed", tmp_path / "run") / "models/1/model.json"
    manifest.write_text(manifest.read_text().replace('"coverage": 0.9', '"coverage": 0.5'))
    with pytest.raises(PersonasError, match=r"model\.json is damaged"):
        load(tmp_path / "run").predict(new)


def test_pickled_estimators_load(frozen, expected, new):
    selector, regressor = (
        pickle.loads((frozen / f"{name}.pkl").read_bytes()) for name in ("selector", "regressor")
    )
    assert selector.rank(new).to_numpy().tolist() == expected["selector"]
    assert_close(
        regressor.select(new[NUMBERS].fillna(0)).drop(columns="estimate"), expected["regressor"]
    )


def test_the_program_in_memory(rows):
    program_2.in_memory(rows)


@pytest.mark.exhaustive
def test_the_program_from_python(spark, rows, tmp_path):
    program_2.from_python(spark, rows, tmp_path)


@pytest.mark.exhaustive
def test_the_program_from_the_shell(spark, frozen, rows, tmp_path):
    settings = json.loads((frozen / "paper/run.json").read_text())["settings"]
    program_2.from_the_shell(spark, rows, tmp_path, settings)


@pytest.mark.exhaustive
def test_the_program_on_performance_tables(spark, rows, tmp_path):
    program_2.performance_tables(rows[:300], tmp_path)
    assert table(tmp_path / "b/rows")["label"].tolist() == pytest.approx(
        rows[["quick", "deep"]][:300].max(axis=1).tolist()
    )


@pytest.mark.exhaustive
@pytest.mark.lengthy
def test_the_programs_demo_and_scenario(spark, tmp_path, capsys):
    program_2.demo(tmp_path)
    program_2.aslib(public_data("aslib/OPENML-WEKA-2017"))
    assert {"use", "oracle"} < set(capsys.readouterr().out.split())
