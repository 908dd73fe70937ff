"""What the release of format 4 stored still opens whole, and a program written for it runs."""

import json
import pickle
import shutil

import pandas as pd
import pytest

import freezing_3
import freezing_4
import program_4
from frozen import assert_answers_alike, assert_close, unpacked
from personas import load
from support import personas


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return unpacked(4, tmp_path_factory)


@pytest.fixture(scope="module")
def expected(frozen):
    return json.loads((frozen / "expected.json").read_text())


@pytest.fixture(scope="module")
def rows(frozen):
    return pd.read_parquet(frozen / "rows.parquet")


@pytest.fixture(scope="module")
def new(frozen):
    return pd.read_parquet(frozen / "new.parquet")


@pytest.mark.parametrize("name", freezing_4.RUNS)
def test_a_run_answers_as_it_did(spark, frozen, expected, new, name):
    assert_answers_alike(freezing_3.answers(load(frozen / name), name, new), expected[name])


@pytest.mark.parametrize("name", ["classes", "router"])
def test_a_run_knows_the_rows_of_its_update(frozen, name, tmp_path, capsys):
    run = shutil.copytree(frozen / name, tmp_path / name)
    personas("update", "--run", run, "--input", frozen / f"late_{name}.parquet")
    assert "Model 2 has all" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_a_run_that_estimated_zeros_and_ones_goes_on_doing_so(frozen, rows, new, tmp_path):
    run = freezing_4.train(
        "zero_or_one", rows, shutil.copytree(frozen / "zero_or_one", tmp_path / "r")
    )
    newest = load(tmp_path / "r", model=3).predict(new)
    assert "probabilities" not in newest
    assert newest["estimate"].between(0, 1).all()
    assert run.frame("metrics")["mae"].notna().any()


def test_pickled_estimators_load(frozen, expected, new):
    estimators = pickle.loads((frozen / "estimators.pkl").read_bytes())
    for name, found in freezing_4.estimator_answers(estimators, new).items():
        assert_close(found, expected["estimators"][name])


def test_the_program_in_memory(rows):
    program_4.in_memory(rows)


@pytest.mark.exhaustive
@pytest.mark.lengthy
def test_the_program_that_decides_whom_to_call(spark, rows, new, tmp_path):
    program_4.deciding_whom_to_call(spark, rows, new, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.lengthy
def test_the_program_that_keeps_a_router_alive(spark, rows, tmp_path):
    program_4.keeping_a_router_alive(rows, tmp_path)
