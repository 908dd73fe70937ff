"""The manual's commands, run as they are written, with the small models of the quick preset."""

import re
import shlex

import numpy as np
import pytest

from personas import demo
from support import ROOT, personas, prompts, solver_runs, two_regimes

pytestmark = pytest.mark.exhaustive

SMALL = shlex.split(
    "--config quick --set train.min_steps=16 --set evaluate.rivals=false --set pairs.per_row=1"
)


def follow(page):
    """Returns the number of commands and Python blocks."""
    blocks, done = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), 0
    for language, block in blocks:
        if language == "python":
            exec(block, {})
            done += 1
            continue
        for line in block.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "personas"
            personas(*arguments, *(SMALL if arguments[0] in ("run", "demo") else []))
            done += 1
    return done


@pytest.fixture(autouse=True)
def elsewhere(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def test_the_tutorial(tmp_path, monkeypatch):
    first_weeks = demo.weather().query("time < '2013-02-01'")
    monkeypatch.setattr(demo, "weather", lambda: first_weeks)
    assert follow("docs/tutorial.md") > 6
    assert "2013-01-12" in (tmp_path / "runs/demo/batches.html").read_text()


def test_the_recipes(tmp_path):
    sales = two_regimes(900).rename(columns={"Loan id": "id", "y": "price"})
    noise = np.random.default_rng(0).normal(size=(2, 900))
    sales = sales.assign(model_old=sales["price"] + noise[0], model_new=sales["price"] + noise[1])
    sales[:700].to_csv("sales.csv", index=False)
    sales[700:].assign(day="2021-03-01").to_csv("new_sales.csv", index=False)
    sales[["regime", "x"]].assign(churned=sales["price"] > 1).to_csv("customers.csv", index=False)
    days = sales.rename(
        columns={"price": "departures", "model_old": "forecast_a", "model_new": "forecast_b"}
    )
    days[:800].to_csv("departures.csv", index=False)
    days[800:].drop(columns="departures").to_csv("tomorrow.csv", index=False)
    prompts(600).to_parquet("results.parquet")
    prompts(50, 1)[["id", "prompt"]].to_parquet("prompts.parquet")
    solver_runs(600).to_csv("runtimes.csv", index=False)
    assert follow("docs/recipes.md") > 12
    assert (tmp_path / "served/MLmodel").exists()
