"""Batches, drift, late labels, and which model is served."""

import ast
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pandas as pd
import pytest

from personas import load
from personas.store.run_folder import RunFolder
from support import facts, personas, refusal, table, two_regimes

NEW = two_regimes(300, seed=2).assign(day=pd.to_datetime(["2021-03-01", "2021-03-02"] * 150))
NEW["Loan id"] = [f"{number:05d}" for number in range(5_000, 5_300)]
FIRST, ODD_KEY = "day = DATE '2021-03-01'", "it's ${env:HOME} \\ ' or 1=1 --"


@pytest.fixture
def nightly(run, tmp_path):
    NEW.drop(columns="y").to_csv(
        tmp_path / "new.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y"
    )
    return ("select", "--run", run, "--input", tmp_path / "new.csv", "--output", tmp_path / "out")


def test_batches_append_replace_and_take_their_labels_later(
    spark, picking_run, nightly, tmp_path, capsys
):
    nightly = (*nightly, "--run", run := picking_run)
    with RunFolder.for_training(str(run)):  # which must not block selection
        assert "another training job" in refusal(capsys, "fit", "--run", run)
        personas(*nightly, "--where", FIRST, "--batch", "first", "--all-predictions")
    personas(*nightly, "--where", f"not {FIRST}", "--batch", ODD_KEY)
    personas(*nightly, "--where", f"not {FIRST} and `Z (m)` > 0", "--batch", ODD_KEY)
    chosen = table(tmp_path / "out")
    kept = NEW[(NEW["day"] == "2021-03-01") | (NEW["z (m)"] > 0)]
    assert chosen["row_id"].tolist() == kept["Loan id"].tolist()
    sizes = {"first": 150, ODD_KEY: len(kept) - 150}
    assert chosen["batch"].value_counts().to_dict() == sizes
    drift = table(tmp_path / "out/_drift").set_index("batch")
    assert drift["rows"].to_dict() == sizes
    assert "would erase" in refusal(capsys, *nightly)
    by_batch = ("report", "--run", run, "--selections", tmp_path / "out", "--output")
    personas(*by_batch, tmp_path / "page.html")
    assert "<td>it&#39;s ${env:HOME}" in (tmp_path / "page.html").read_text()
    assert "must name an .html file" in refusal(capsys, *by_batch, tmp_path / "new.csv")

    NEW[["y", "Loan id"]][:200].to_csv(tmp_path / "labels.csv", index=False)
    late = ("--selections", tmp_path / "out", "--labels", tmp_path / "labels.csv")
    personas("evaluate", "--run", run, *late, "--output", tmp_path / "figures")
    first = table(tmp_path / "figures").set_index("batch").loc["first"]
    known = chosen.merge(NEW[:200]).query("batch == 'first'")
    assert first["labelled"] == 100
    assert first["mae"] == pytest.approx((known["prediction"] - known["y"]).abs().mean())
    assert first["oracle_mae"] < first["mae"] < first["single_best_mae"]
    assert first["reduction"] == pytest.approx(1 - first["mae"] / first["single_best_mae"])
    assert first["loss"] == pytest.approx((known["estimate"] - known["y"]).abs().mean())


def test_a_bad_expression_is_named(spark, nightly, capsys):
    assert "`nowhere`" in refusal(capsys, *nightly, "--where", "nowhere > 1")


def test_drift_can_fail_the_job(nightly, tmp_path, capsys):
    two_regimes(300, seed=3).to_csv(tmp_path / "new.csv", index=False)
    personas(*nightly, "--max-drift", 0.25)
    usual = table(tmp_path / "out")
    two_regimes(200).eval("x = x + 5").to_csv(tmp_path / "new.csv", index=False)
    assert "100.0% are unusual" in refusal(capsys, *nightly, "--max-drift", 0.25)
    assert table(tmp_path / "out/_drift")["loss_ratio"][0] == pytest.approx(1, abs=0.3)
    two_regimes(200).assign(x=0).to_csv(tmp_path / "new.csv", index=False)
    assert "broken columns: x" in refusal(capsys, *nightly, "--max-loss", 1.5)
    assert len(table(tmp_path / "out")) == len(usual)


def top_level_imports(file):
    statements = ast.parse(Path(file).read_text()).body
    names = [each.module for each in statements if isinstance(each, ast.ImportFrom)]
    names += [each.names[0].name for each in statements if isinstance(each, ast.Import)]
    return {name.partition(".")[0] for name in names}


def test_an_exported_model_answers_as_the_run_does(spark, run, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    from mlflow import pyfunc

    personas("export", "--run", run, "--output", folder := tmp_path / "model", "--with-rows")
    assert "not a new or empty" in refusal(capsys, "export", "--run", run, "--output", folder)
    required = set((folder / "requirements.txt").read_text().replace("=", " ").split())
    assert not {"torch", "pyspark"} & required
    new = NEW.drop(columns="y").astype({"day": str})
    expected = load(run).predict(new.to_dict("records"))
    assert load(run).predict(dict(new.iloc[0]))["algorithm"][0] == expected["algorithm"][0]

    # A process of its own shows that it needs neither, and runs on its own copy of the code.
    new.to_json(tmp_path / "new.json")
    script = (
        "import sys, mlflow.pyfunc, pandas;"
        "found = mlflow.pyfunc.load_model('model').predict(pandas.read_json('new.json'));"
        "assert not {'torch', 'personas.spark'} & set(sys.modules);"
        "found.to_parquet('found'); "
        "print(*(m.__file__ for n, m in sys.modules.items() if n.startswith('personas.')))"
    )
    used = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert used
    assert all(file.startswith(str(folder)) for file in used)
    imported, makers = set().union(*map(top_level_imports, used)), packages_distributions()
    missing = {each for each in imported if each in makers and not {*makers[each]} & required}
    assert missing <= {"personas", "faiss", "yaml"}  # FAISS is in two builds, and MLflow has YAML
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "found"), expected)
    udf = pyfunc.spark_udf(spark, str(folder), env_manager="local")
    found = (
        spark.createDataFrame(new).withColumn("answer", udf()).select("answer.estimate").toPandas()
    )
    assert found["estimate"].tolist() == pytest.approx(expected["estimate"].tolist())


def test_a_worse_model_is_kept_and_can_be_published(run, run_arguments, nightly, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    worse = (
        "--set",
        "seed=1",
        "--set",
        "pool.algorithms=[lasso, sgd]",
        "--set",
        "select.serve=pick",
    )
    worse += ("--set", "evaluate.rivals=false", "--set", "train.min_steps=16")
    personas("prepare", *run_arguments[1:], "--output", copy, *worse)
    assert set(load(copy).predict(NEW)["model"]) == {"1"}
    personas(*run_arguments, "--output", copy, *worse)
    assert "model 1 is the one served" in capsys.readouterr().out
    comparison = facts(copy, "index")["comparison"]
    assert comparison["new"] > comparison["current"]
    assert 20 < comparison["rows"] < 0.3 * facts(copy, "prepare")["splits"]["validation"]

    for batch, pin in {"published": (), "pinned": ("--model", 2)}.items():
        personas(*nightly, "--run", copy, "--batch", batch, "--all-predictions", *pin)
    served = table(tmp_path / "out").groupby("batch").first()
    assert served["model"].to_dict() == {"published": "1", "pinned": "2"}
    assert served.at["pinned", "predictions"]["mlp"] is None

    NEW.to_csv(labels := tmp_path / "labels.csv", index=False)
    late = ("--run", copy, "--selections", tmp_path / "out", "--labels", labels)
    personas(*nightly, "--run", copy, "--batch", "published", "--shadow", "newest")
    assert table(tmp_path / "out").groupby("batch")["model"].unique()["published"] == ["1"]
    personas("evaluate", *late, "--output", tmp_path / "figures")
    assert "model 2 is worse than what was served: on the same 300 rows" in capsys.readouterr().out
    [shadow] = table(tmp_path / "figures").query("shadow").to_dict("records")
    old, new = ((load(copy, at).predict(NEW)["estimate"] - NEW["y"]).abs() for at in (1, 2))
    assert shadow["versus_served"] == pytest.approx((new - old).mean())
    half_width = shadow["versus_served_high"] - shadow["versus_served"]
    assert half_width == pytest.approx(1.96 * (new - old).sem(), rel=0.15)
    personas("report", *late)
    assert "model 2 is worse" in (copy / "batches.html").read_text()

    for arguments, expected in [((), "2"), (("--model", 1), "1")]:
        personas("publish", "--run", copy, *arguments)
        assert set(load(copy).predict(NEW)["model"]) == {expected}
        assert (
            load(copy).verdict
            == load(copy, expected).verdict
            != load(copy, 3 - int(expected)).verdict
        )
        assert f"model {expected} " in load(copy).report == (copy / "report.html").read_text()
    row = table(run / "selections").iloc[0]
    why = load(copy).explain(row["row_id"])  # its rows have since been encoded anew
    assert (why.model, why.algorithm) == ("1", row["algorithm"])
    assert load(copy, 2).explain(row["row_id"]).algorithm in ("lasso", "sgd")
    assert "the run has 1, 2" in refusal(capsys, "publish", "--run", copy, "--model", 7)


def test_batches_of_any_format_share_a_table_and_none_is_erased_by_mistake(
    run, nightly, new_york, tmp_path, capsys
):
    personas(*nightly, "--batch", "text", "--keep", "x")
    NEW.assign(**{"Loan id": range(300)}).to_parquet(typed := tmp_path / "new.parquet")
    personas(*nightly, "--batch", "typed", "--keep", "x,day,z (m)", "--input", typed)
    text, other = (rows for _, rows in table(tmp_path / "out").groupby("batch"))
    assert sorted(text["blend"]) == sorted(other["blend"])

    empty = (*nightly, "--batch", "text", "--where", "x > 9")
    assert "would erase 300 selections" in refusal(capsys, *empty)
    personas(*empty, "--allow-empty")
    assert table(tmp_path / "out")["batch"].tolist() == ["typed"] * 300


def test_late_labels_find_ids_that_lost_their_zeros(run, nightly, tmp_path, capsys):
    personas(*nightly)
    NEW.astype({"Loan id": float}).to_parquet(labels := tmp_path / "labels.parquet")
    personas("evaluate", "--run", run, "--selections", tmp_path / "out", "--labels", labels)
    assert capsys.readouterr().out.splitlines()[-1].split()[:3] == ["1", "300", "300"]
