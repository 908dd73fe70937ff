"""A change to the pool refits only what it touches."""

import re
import shutil
from importlib import import_module

import cloudpickle
import pandas as pd
import pytest

from memory_engine import MemoryEngine
from personas.config_loading import load_settings
from personas.store.run_folder import RunFolder
from personas.training import pipeline
from support import TINY_SETTINGS, facts, table, two_regimes

NINTH = "pool.regressors.ridge.estimator=sklearn.linear_model.Ridge"
SHALLOW = "pool.grids.random_forest.max_depth=[2]"


@pytest.fixture(scope="module")
def perform(tmp_path_factory):
    two_regimes(900).to_csv(source := tmp_path_factory.mktemp("reuse") / "rows.csv", index=False)
    given = [f"data.input={source}", "data.label=y", "train.min_steps=8"]

    def stages(run, names, *overrides, force=False):
        with pipeline.start(
            MemoryEngine(), str(run), load_settings(TINY_SETTINGS, [*given, *overrides])
        ) as steps:
            for name in names.split():
                steps.run_stage(name, force)

    return stages


@pytest.fixture(scope="module")
def first(perform, tmp_path_factory):
    perform(run := tmp_path_factory.mktemp("reuse") / "run", "prepare fit score train")
    return run


@pytest.fixture
def again(first, tmp_path, caplog):
    caplog.set_level("INFO", "personas")
    return shutil.copytree(first, tmp_path / "run")


def fitted(caplog):
    # Not `caplog.text`: once PySpark has made a logger, that turns pytest's lines into JSON.
    names = re.findall(r"Fitting on [\d,]+ rows: (.*)", "\n".join(caplog.messages))
    caplog.clear()
    return names


def test_an_added_algorithm_is_fitted_alone_and_gives_what_a_whole_fit_gives(
    perform, again, caplog
):
    perform(again, "fit score", NINTH)
    assert fitted(caplog) == ["ridge"]
    added = table(again / "errors"), table(again / "regressors").drop(columns="microseconds")
    perform(again, "fit score", NINTH, force=True)
    assert fitted(caplog) == ["lasso, random_forest, ridge"]
    for name, reused in zip(("errors", "regressors"), added, strict=True):
        pd.testing.assert_frame_equal(table(again / name)[reused.columns], reused)


def test_a_changed_algorithm_is_fitted_alone_and_a_removed_one_costs_no_fit(perform, again, caplog):
    perform(again, "fit", NINTH, SHALLOW)
    assert fitted(caplog) == ["random_forest, ridge"]
    perform(again, "fit", SHALLOW)
    assert fitted(caplog) == []
    assert list(facts(again, "fit")["parameters"]) == ["lasso", "random_forest"]


def test_an_edit_to_a_class_of_the_users_refits_it(perform, again, caplog, tmp_path, monkeypatch):
    code = "from sklearn.linear_model import Ridge\nclass Own(Ridge): ...\n"
    (module := tmp_path / "edited.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    cloudpickle.register_pickle_by_value(import_module("edited"))  # the executors lack it
    for edit, refitted in (("", ["own"]), ("", []), ("ALPHA = 2", ["own"])):
        module.write_text(code + edit)
        perform(again, "fit", "pool.regressors.own.estimator=edited.Own")
        assert fitted(caplog) == refitted


@pytest.mark.parametrize("change", ["seed=1", "pool.folds=3", "loss=squared", "damage"])
def test_other_rows_or_a_damaged_part_refit_everything(perform, again, caplog, change):
    if change == "damage":
        (again / "work/refitted_pool.zip").write_bytes(b"cut off")
    perform(again, "prepare fit", *[change] * (change != "damage"))
    assert fitted(caplog) == ["lasso, random_forest"]


@pytest.mark.parametrize(("change", "stays"), [(NINTH, True), (SHALLOW, False)])
def test_the_encoder_stays_while_the_ensemble_is_mostly_the_same(
    perform, first, again, caplog, change, stays
):
    perform(again, "fit score train", change)
    assert ("Training on" not in caplog.text) == stays
    old, new = (RunFolder.open(str(run)).part("space").get().encoder for run in (first, again))
    assert (old.weights[0] == new.weights[0]).all() == stays
