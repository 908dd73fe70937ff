"""A table without ids, in which many rows are equal and the two classes are about as common."""

import shutil

import numpy as np
import pandas as pd
import pytest

from personas import load
from support import TINY_SETTINGS, contents, personas, refusal


def visits(rows, yes, seed=0):
    rng = np.random.default_rng(seed)
    cells = pd.DataFrame(rng.integers(6, size=(rows, 3)), columns=["shop", "day", "hour"])
    chance = yes + (cells["shop"] - 2.5) / 10
    return cells.assign(bought=np.where(rng.random(rows) < chance, "yes", "no"))


def train(rows, folder):
    rows.to_csv(source := folder / "visits.csv", index=False)
    (settings := folder / "settings.yaml").write_text(TINY_SETTINGS)
    roles = ("--input", source, "--label", "bought", "--output", folder / "run")
    pool = "pool.algorithms=[logistic, naive_bayes]"
    personas("prepare", *roles, "--config", settings, "--set", pool, "--set", "pool.grids={}")
    for stage in ("fit", "score", "train", "index"):
        personas(stage, "--run", folder / "run")


@pytest.fixture(scope="module")
def first(spark, tmp_path_factory):
    train(visits(900, yes=0.4), folder := tmp_path_factory.mktemp("visits"))
    return folder / "run"


@pytest.fixture
def copy(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


def test_new_rows_do_not_replace_the_labels_of_equal_ones(copy, tmp_path, capsys):
    command, before = ("update", "--run", copy, "--input", tmp_path / "late.csv"), contents(copy)
    (new := visits(100, yes=0.4, seed=1)).to_csv(tmp_path / "late.csv", index=False)
    assert "may be new rows or corrections" in refusal(capsys, *command)
    assert contents(copy) == before
    pd.concat([visits(900, yes=0.4), new]).to_csv(tmp_path / "late.csv", index=False)
    personas(*command)
    assert "It is published" in capsys.readouterr().out


def test_a_threshold_keeps_its_class_when_the_other_becomes_the_rarer(copy, tmp_path):
    train(visits(900, yes=0.6), tmp_path)
    for model in (1, 2):
        assert set(load(copy, model).predict(visits(20, 0.5), threshold=0)["estimate"]) == {"yes"}
