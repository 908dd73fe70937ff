"""What the release of format 3 stored still opens whole, and a program written for it runs."""

import json
import pickle
import shutil

import pandas as pd
import pytest
from mlflow import pyfunc

import freezing_3
import program_3
from frozen import assert_answers_alike, assert_close, unpacked
from personas import load
from personas.errors import PersonasError
from support import contents, personas, table


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return unpacked(3, tmp_path_factory)


@pytest.fixture(scope="module")
def expected(frozen):
    return json.loads((frozen / "expected.json").read_text())


@pytest.fixture(scope="module")
def rows(frozen):
    return pd.read_parquet(frozen / "rows.parquet")


@pytest.fixture(scope="module")
def new(frozen):
    return pd.read_parquet(frozen / "new.parquet")


@pytest.mark.parametrize("name", freezing_3.RUNS)
def test_a_run_answers_as_it_did_and_its_stages_resume(
    spark, frozen, expected, new, name, tmp_path, capsys
):
    run, wanted = shutil.copytree(frozen / name, tmp_path / name), expected[name]
    personas("status", "--run", run)
    assert capsys.readouterr().out.count(" current ") == 11
    assert_answers_alike(freezing_3.answers(load(run), name, new), wanted)

    select = ("select", "--run", run, "--input", frozen / "new.parquet")
    personas(*select, "--output", tmp_path / "picks", "--keep", "id", "--max-loss", 99)
    if name != "router":  # whose answers were under a budget
        picks = table(tmp_path / "picks").sort_values("id")
        assert picks["algorithm"].tolist() == wanted["predicted"]["algorithm"]
    personas("evaluate", "--run", run, "--force")
    assert load(run, 1).verdict.split(":")[0] == wanted["verdict"].split(":")[0]


@pytest.mark.parametrize("name", ["rival", "router"])
def test_an_export_drops_what_the_release_kept_and_answers_alike(frozen, rows, new, name, tmp_path):
    secrets = {
        "rival": [*rows["email"], *rows["owner"][:60].str.lower()],
        "router": rows["prompt"][:60].str[-16:].tolist(),
    }[name]
    kept = contents(frozen / name / "models")
    assert sum(secret in kept for secret in secrets) > 30
    personas("export", "--run", frozen / name, "--output", tmp_path / "model", "--with-rows")
    exported = contents(tmp_path / "model/data")
    assert not [secret for secret in secrets if secret in exported]
    assert "monitor" not in exported.replace('"monitor": null', "")
    asked = pd.concat([rows[:90], new], ignore_index=True).dropna()
    pd.testing.assert_frame_equal(
        pyfunc.load_model(str(tmp_path / "model")).predict(asked),
        load(frozen / name).predict(asked),
    )


def test_an_updated_run_retrains_and_rolls_back(frozen, expected, rows, new, tmp_path):
    run = shutil.copytree(frozen / "updated", tmp_path / "run")
    changes = {"train.min_steps": 24, "evaluate.rivals": False, "publish.tolerance": 9}
    retrained = freezing_3.train("updated", rows, run, **changes)
    assert set(retrained.predict(new)["model"]) == {"3"}
    personas("publish", "--run", run, "--model", 2)
    assert_close(retrained.predict(new, all_predictions=True), expected["updated"]["predicted"])


def test_an_updated_run_takes_more_updates(frozen, rows, tmp_path, capsys):
    run = shutil.copytree(frozen / "updated", tmp_path / "run")
    for said in ("Model 3 is model 2 with", "Model 3 has all"):
        personas("update", "--run", run, "--input", frozen / "late.parquet", "--accept")
        assert said in capsys.readouterr().out
    rows.to_parquet(trained := tmp_path / "trained.parquet")
    personas("update", "--run", run, "--input", trained)
    assert f"Model 3 has all {len(rows):,}" in capsys.readouterr().out


def test_pickled_estimators_load(frozen, expected, new):
    estimators = pickle.loads((frozen / "estimators.pkl").read_bytes())
    for name, found in freezing_3.estimator_answers(estimators, new).items():
        assert_close(found, expected["estimators"][name])


def test_its_pickles_are_refused_under_another_scikit_learn(frozen, new, tmp_path):
    manifest = shutil.copytree(frozen / "classes", tmp_path / "run") / "models/1/model.json"
    record = json.loads(manifest.read_text())
    record["libraries"]["scikit-learn"] = "0.24.2"
    manifest.write_text(json.dumps(record))
    with pytest.raises(PersonasError, match=r"scikit-learn 0\.24\.2"):
        load(tmp_path / "run", 1).predict(new)


def test_the_program_in_memory(rows):
    program_3.in_memory(rows)


@pytest.mark.exhaustive
def test_the_program_every_night(spark, rows, new, tmp_path):
    program_3.every_night(spark, rows, new, tmp_path)


@pytest.mark.exhaustive
def test_the_program_under_a_budget(spark, rows, tmp_path):
    program_3.under_a_budget(spark, rows, tmp_path)
