"""By default an export holds no one's row, and is still a good model."""

import errno
import os
import re
import shutil

import faiss
import numpy as np
import pandas as pd
import pytest
from mlflow import pyfunc
from mlflow.models import Model
from sklearn.dummy import DummyRegressor

import personas as package
from personas.errors import OutputError
from personas.filesystem import files
from personas.ingest.levels import digest
from support import ROOT, contents, personas, refusal, table, two_regimes

ROWS = 700
PHONES = [str(5_550_000 + 13 * number) for number in range(40)]


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    glucose = rng.normal(100, 15, rows).round(3)
    phones = [PHONES[at // 3] + "x" if at < 120 else "none given" for at in range(rows)]
    is_ill = glucose + rng.normal(0, 8, rows) > 110
    columns = {"id": range(rows), "glucose": glucose, "phone": phones, "ill": is_ill}
    return pd.DataFrame(columns).assign(age=rng.integers(18, 90, rows))


def export(run, folder, *options):
    personas("export", "--run", run, "--output", folder, *options)
    return pyfunc.load_model(str(folder))


def indexed(folder):
    indexes = (faiss.read_index(str(file)) for file in folder.rglob("*.faiss"))
    return np.vstack([each.reconstruct_n(0, each.ntotal) for each in indexes])


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("clinic") / "run", patients(ROWS, seed=0)
    rows.loc[300, "glucose"] = 412.345
    settings = {"pool.algorithms": ["catboost", "gradient_boosting", "random_forest"]}
    package.run(rows, label="ill", id="id", output=folder, config="quick", settings=settings)
    return folder


def test_no_row_can_be_read_off_an_export(clinic, tmp_path, capsys):
    served = export(clinic, folder := tmp_path / "model")
    assert re.search(r"On \d+ held-out rows, that takes the loss", capsys.readouterr().out)
    cells, rows = indexed(folder), faiss.read_index(str(clinic / "models/1/index.faiss"))
    assert len(cells) <= ROWS / 5
    assert rows.search(cells, 1)[0].min() > 1e-9
    assert np.load(next(folder.rglob("weight.npy"))).min() >= 5
    assert not [file for file in folder.rglob("*.npy") if len(np.load(file)) == ROWS]
    secrets = [digest(f"{phone}x") for phone in PHONES]
    assert any(each in contents(clinic / "models") for each in secrets)
    assert not [each for each in (*secrets, "412.3") if each in contents(folder / "data")]

    new = patients(2_000, seed=1)
    found, exact = served.predict(new), package.load(clinic).predict(new)
    assert (found["estimate"] == exact["estimate"]).mean() > 0.93
    covered = [
        str(ill).lower() in own for ill, own in zip(new["ill"], found["classes"], strict=True)
    ]
    assert np.mean(covered) > 0.85


def test_a_pooled_models_interval_still_holds(run, tmp_path):
    new = two_regimes(2_000, seed=3)
    found, exact = export(run, tmp_path / "model").predict(new), package.load(run).predict(new)
    errors = [(each["estimate"] - new["y"]).abs().mean() for each in (found, exact)]
    assert errors[0] < 1.5 * errors[1]
    assert 0.86 < new["y"].between(found["lower"], found["upper"]).mean() < 0.96
    assert found["unusual"].mean() < 0.05
    assert "lightgbm" in Model.load(tmp_path / "model").flavors  # so its image gets libgomp


def test_with_rows_it_answers_exactly_but_lacks_a_withdrawn_row(clinic, tmp_path, capsys):
    run, rows = shutil.copytree(clinic, tmp_path / "run"), patients(ROWS, seed=0)
    rows[200:210].assign(w=0).to_parquet(source := tmp_path / "withdrawn.parquet")
    personas("update", "--run", run, "--input", source, "--weight", "w")
    served = export(run, tmp_path / "exact", "--with-rows")
    assert "can be worked out" in capsys.readouterr().out
    splits = package.load(clinic).frame("rows").set_index("row_id")["split"]
    left = (splits.drop(range(200, 210)) != "pool").sum()
    assert len(indexed(tmp_path / "exact")) == left < (splits != "pool").sum()
    pd.testing.assert_frame_equal(served.predict(rows), package.load(run).predict(rows))
    export(run, tmp_path / "pooled")
    assert np.load(next((tmp_path / "pooled").rglob("weight.npy"))).sum() == left


def test_a_failed_export_can_be_tried_again(clinic, tmp_path, monkeypatch, capsys):
    def fill_the_disk(src, dst, **options):
        os.makedirs(dst)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(shutil, "copytree", fill_the_disk)
        said = refusal(capsys, "export", "--run", clinic, "--output", tmp_path / "model")
    assert re.search(f"cannot write {tmp_path}/model.*No space", said)
    export(clinic, tmp_path / "model")


def test_an_explanation_shows_other_rows_only_on_request(clinic, capsys):
    others = package.load(clinic).explain(333).neighbours.index
    for options in ((), ("--neighbours",)):
        personas("explain", "--run", clinic, "--id", 333, *options)
        said = capsys.readouterr().out
        assert all(re.search(rf"\s{each}\s", said) for each in others) == bool(options)
        assert ("turned out" in said) == ("Nearest" in said) == bool(options)


def test_select_needs_only_to_read_its_run(clinic, tmp_path, monkeypatch):
    def refusing(location):
        if location.startswith(str(clinic)):
            raise OutputError(f"cannot write {location}: Read-only file system")
        return writing(location)

    writing, before = files._writing, sorted(clinic.rglob("*"))
    monkeypatch.setattr(files, "_writing", refusing)
    patients(30, seed=2).to_csv(source := tmp_path / "new.csv", index=False)
    personas("select", "--run", clinic, "--input", source, "--output", tmp_path / "picks")
    assert (len(table(tmp_path / "picks")), sorted(clinic.rglob("*"))) == (30, before)


def test_an_export_has_no_catboost_no_rare_cross_and_no_rare_spelling(tmp_path):
    rows, rng = patients(1_200, seed=0), np.random.default_rng(0)
    rows = rows.assign(ward=rng.integers(300, size=1_200), shift=rng.choice(list("abcd"), 1_200))
    rows["cost"] = rows["glucose"] / rows["age"] + rng.normal(size=300)[rows["ward"]]
    rows["ward"] = "Ward " + rows["ward"].astype(str)
    settings = {"pool.algorithms": ["catboost"], "pool.folds": 2, "train.min_steps": 20}
    settings |= {"pool.regressors.own.as_given": True, "pool.effort": 0.51}
    own, folder = {"own": DummyRegressor()}, tmp_path / "run"
    run = package.run(rows, label="cost", id="id", output=folder, regressors=own, settings=settings)

    exact = export(folder, tmp_path / "exact", "--with-rows")
    pd.testing.assert_frame_equal(exact.predict(rows), run.predict(rows), rtol=1e-6)
    export(folder, pooled := tmp_path / "pooled")
    for model, fewest in ((tmp_path / "exact", 1), (pooled, 5)):
        assert "catboost" not in (model / "requirements.txt").read_text()
        assert np.concatenate(list(map(np.load, model.rglob("rows*.npy")))).min() == fewest
    assert "none given" in contents(pooled / "data")
    assert not [phone for phone in PHONES if phone in contents(pooled / "data")]


def test_the_manuals_steps_register_an_export(clinic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    served, new = export(clinic, tmp_path / "served"), patients(20, seed=1)
    section = (ROOT / "docs/deployment.md").read_text().split("### Register an export")[1]
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], {})
    registered = pyfunc.load_model("models:/loans@champion")
    pd.testing.assert_frame_equal(registered.predict(new), served.predict(new))
