"""Personas, explanations, the report and MLflow."""

import os
import shutil
import socket

import numpy as np
import pandas as pd
import pytest

from personas import load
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
    assert f"gets {why.algorithm}" in capsys.readouterr().out
    assert "no row with the id" in refusal(capsys, "explain", "--run", run, "--id", "' or 1=1")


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
        assert ask("return document.querySelector('h1').innerText") == load(run).verdict
        widths = ask("return [...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 12
        assert all(widths)
        assert ask("return document.documentElement.scrollWidth") == 375
        assert ask("return performance.getEntriesByType('resource').length") == 0
