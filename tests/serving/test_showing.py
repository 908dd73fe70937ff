"""Personas, explanations, the report and MLflow."""

import datetime as dt
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from personas import load
from personas.ingest.ids import row_keys
from personas.ingest.schema import plain
from personas.spark.table import SparkTable
from support import facts, personas, refusal, table


def test_the_personas_table_follows_from_the_selections(run):
    chosen = table(run / "selections").merge(table(run / "errors")[["row_id", "errors"]])
    errors = pd.DataFrame(chosen["errors"].tolist()).groupby(chosen["persona"]).mean()
    found = table(run / "personas").set_index("persona")
    assert len(found) > 1
    assert found["size"].to_dict() == chosen["persona"].value_counts().to_dict()
    for persona, row in found.iterrows():
        assert dict(row["errors"]) == pytest.approx(errors.loc[persona].to_dict())
    total = sum(
        row.size_ * errors.at[row.Index, row.best_algorithm]
        for row in found.rename(columns={"size": "size_"}).itertuples()
    )
    metrics = table(run / "metrics").set_index("selector")
    assert metrics.at["by_persona", "mae"] == pytest.approx(total / len(chosen))


def test_an_explanation_agrees_with_the_selection(run, source, capsys):
    chosen = table(run / "selections").iloc[0]
    why = load(run).explain(chosen["row_id"])
    assert (why.algorithm, why.persona) == (chosen["algorithm"], chosen["persona"])
    expected = why.algorithms["expected_error"]
    assert expected.idxmin() == why.algorithm
    assert why.margin == pytest.approx(np.diff(expected)[0])
    rows = pd.read_csv(source, dtype=str).set_index("Loan id")
    near = rows.loc[why.neighbours.index]
    assert why.neighbours["label"].tolist() == near["y"].astype(float).tolist()
    assert why.neighbours["distance"].is_monotonic_increasing
    assert why.values.loc["day"].tolist() == [rows.at[chosen["row_id"], "day"], *near["day"]]

    personas("explain", "--run", run, "--id", chosen["row_id"])
    said = capsys.readouterr().out
    assert f"gets its estimate from {chosen['estimate_from']}, in model 1" in said
    assert f"That is not its pick, {why.algorithm}" in said
    assert "no row with the id" in refusal(capsys, "explain", "--run", run, "--id", "' or 1=1")


def test_tables_explanations_and_the_summary_need_no_java(run, source, tmp_path):
    copy = shutil.copytree(run, tmp_path / "a 100% [odd] #name?")
    program = """
import sys, pandas, personas
run, rows = personas.load(sys.argv[1]), pandas.read_csv(sys.argv[2], dtype={"Loan id": str})
run.frame("selections").to_pickle(sys.argv[3])
print(run.explain("00042").row_id, run.explain("00042", rows).split, run._repr_html_())
"""
    arguments = [sys.executable, "-c", program, copy, source, tmp_path / "frame"]
    said = subprocess.check_output(arguments, env={"PATH": "", "JAVA_HOME": "/none"}, text=True)
    assert said.startswith("00042 new <div>")
    assert all(each in said for each in (load(run).verdict, "importance", "<td>regime</td>"))
    found = pd.read_pickle(tmp_path / "frame").sort_values("row_id", ignore_index=True)
    pd.testing.assert_frame_equal(found, table(run / "selections"))


@pytest.mark.parametrize("as_number", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        ["007", "3.0", "-04", "é", "1.50"],
        [7, -(2**62)],
        [3.0, 2.5, 1234567.0],
        [dt.date(2020, 1, 2)],
        [dt.datetime(2020, 1, 2), dt.datetime(2020, 1, 2, 3, 4, 5, 600_000)],
    ],
)
def test_an_id_has_the_same_key_with_and_without_spark(spark, values, as_number):
    rows = spark.createDataFrame([[each] for each in values], ["row_id"])
    found = SparkTable(rows).with_text("text", "row_id").collect()
    assert row_keys(plain(found[0]), as_number).tolist() == row_keys(found[1], as_number).tolist()


def test_the_learning_curve_comes_on_request(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    assert "learning curve" not in (copy / "report.html").read_text()
    personas("report", "--run", copy, "--learning-curve")
    forest = (
        table(copy / "learning_curve").query("algorithm == 'random_forest'").sort_values("rows")
    )
    assert len(forest) == 5
    assert forest["mae"].iloc[-1] < forest["mae"].iloc[0]
    assert "learning curve" in (copy / "report.html").read_text()


def test_mlflow_gets_the_settings_metrics_and_report(rerun, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    tracked = rerun("tracked", "--set", "mlflow.experiment=loans")
    logged = MlflowClient().get_run(facts(tracked, "report")["mlflow_run"])
    assert logged.data.params["data.label"] == "y"
    mae = table(tracked / "metrics").set_index("selector").at["personas", "mae"]
    assert logged.data.metrics["personas.mae"] == mae
    assert [each.path for each in MlflowClient().list_artifacts(logged.info.run_id)] == [
        "report.html"
    ]


def test_a_wrong_mlflow_address_fails_before_any_work(run_arguments, tmp_path, monkeypatch, capsys):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        tracked = ("--output", tmp_path / "run", "--set", "mlflow.experiment=loans")
        assert "MLflow cannot be reached" in refusal(capsys, *run_arguments, *tracked)
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_the_report_fits_a_phone_and_fetches_nothing(run, monkeypatch):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    quiet = ("--disable-background-networking", "--disable-component-update", "--disable-quic")
    for flag in ("--headless", *quiet, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.add_experimental_option(
        "mobileEmulation", {"deviceMetrics": {"width": 375, "height": 800}}
    )
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        browser.get((run / "report.html").as_uri())
        ask = browser.execute_script
        headline = ask("return document.querySelector('h1').textContent")
        assert headline.startswith("The model predicts y to within")
        assert headline.endswith(load(run).verdict)
        widths = ask("return [...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 12
        assert all(widths)
        assert ask("return document.documentElement.scrollWidth") == 375
        assert ask("return performance.getEntriesByType('resource').length") == 0
