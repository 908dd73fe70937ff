"""The manual's commands, run as they are written, with the small models of the quick preset."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from personas import demo, load
from support import (
    ROOT,
    as_log,
    customers,
    personas,
    prompts,
    public_data,
    solver_runs,
    table,
    two_regimes,
)

pytestmark = pytest.mark.exhaustive

SMALL = shlex.split(
    "--config quick --set train.min_steps=16 --set evaluate.rivals=false --set pairs.per_row=1"
)


def follow(page, section="", but=()):
    """Returns the number of commands and Python blocks. `but` names sections to leave out."""
    text = "\n## ".join(
        each for each in (ROOT / page).read_text().split("\n## ") if not each.startswith(but)
    )
    text = text.split(f"## {section}\n")[1].split("\n## ")[0] if section else text
    blocks, done = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL), 0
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


def test_the_call_list_for_a_banks_customers(capsys):
    bank = pd.read_parquet(public_data("arena/bank_marketing.parquet")).drop(columns="fold")
    bank = bank.rename(columns={"SubscribeTermDeposit": "churned"}).rename_axis("id")
    past, today = bank[:15_000], bank[15_000:35_000]
    past.to_csv("customers.csv")
    today.drop(columns="churned").to_csv("todays_customers.csv")
    assert follow("docs/recipes.md", "Decide which customers to call") == 3

    calls = pd.read_csv("calls.csv", index_col="id")["expected_payoff"]
    assert calls.is_monotonic_decreasing
    assert f"{len(calls)} calls should earn {calls.sum():,.0f}" in capsys.readouterr().out
    payoff, kinds = np.array([[0, -1], [0, 10]]), [False, True]
    counts = confusion_matrix(
        today["churned"] == "yes", today.index.isin(calls.index), labels=kinds
    )
    assert 9_500 < (counts * payoff).sum() == pytest.approx(calls.sum(), rel=0.15)

    tested = (run := load("runs/churn")).frame("selections")
    is_yes = past["churned"][tested["id"].astype(int)] == "yes"
    chance = tested["probabilities"].str["yes"]
    expected = {
        "auc": roc_auc_score(is_yes, chance),
        "average_precision": average_precision_score(is_yes, chance),
        "payoff": (confusion_matrix(is_yes, tested["estimate"] == "yes") * payoff).sum()
        / len(tested),
    }
    found = run.frame("metrics").set_index("selector").loc["estimate", list(expected)]
    assert found.to_dict() == pytest.approx(expected)


def test_a_motor_price():
    policies = pd.read_parquet(public_data("large/motor_claims.parquet")).sample(
        30_000, random_state=0
    )
    policies.to_parquet("policies.parquet")
    swept = pd.concat(policies[:200].assign(BonusMalus=at) for at in range(50, 160, 10))
    pd.concat([policies, swept]).to_parquet("quotes.parquet")
    assert follow("docs/recipes.md", "Price motor insurance") == 3

    prices = pd.read_csv("prices.csv")["price"].to_numpy()
    claims = prices[:30_000] @ policies["Exposure"] / 1_800
    assert claims == pytest.approx(policies["ClaimNb"].sum(), rel=0.02)
    steps = np.diff(prices[30_000:].reshape(-1, 200), axis=0)
    assert steps.min() > -1e-9
    assert steps.sum(axis=0).mean() > 0.5 * prices.mean()


def test_a_credit_decision(capsys):
    rng = np.random.default_rng(0)
    income, term = rng.lognormal(10.5, 0.4, 12_000).round(), rng.choice([36, 60], 12_000)
    odds = np.exp(1.5 * (term == 60) - 2 * np.log(income / 36_000) - 2.5)
    rows = pd.DataFrame({"income": income, "term": term, "sex": rng.choice(["f", "m"], 12_000)})
    rows = rows.assign(
        id=[f"a{at}" for at in rows.index],
        defaulted=np.where(rng.random(12_000) < odds / (1 + odds), "yes", "no"),
    )
    rows[500:].to_csv("loans.csv", index=False)
    rows[:500].drop(columns="defaulted").to_csv("applicants.csv", index=False)
    assert follow("docs/recipes.md", "Decide on credit, with reasons") == 4
    assert "The probability of defaulted = yes is" in capsys.readouterr().out

    decided = table("picks/credit").set_index("id")
    risk = decided["probabilities"].map(lambda own: dict(own)["yes"])
    rates = pd.read_csv("approval_rates.csv", index_col="sex")["estimate"]
    assert rates.to_dict() == pytest.approx((risk < 0.2).groupby(decided["sex"]).mean().to_dict())
    letters = pd.read_csv("reasons_for_letters.csv", index_col="id")
    assert set(letters.index) == set(risk.index[risk >= 0.2])
    assert set(letters.query("column == 'term'")["value"]) == {60}

    tested = (run := load("runs/credit")).frame("selections").merge(rows, on="id")
    women, segment = tested[tested["sex"] == "f"], run.frame("segments").set_index("level").loc["f"]
    chance = women["probabilities"].str["yes"]
    assert segment[["estimate_mean", "chosen_rate", "auc"]].tolist() == pytest.approx(
        [
            chance.mean(),
            (women["estimate"] == "yes").mean(),
            roc_auc_score(women["defaulted"] == "yes", chance),
        ]
    )


def write_orders():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 200, 900), "D")
    orders = pd.DataFrame(
        {"day": days, "customer": rng.choice(list("abcdefgh"), 900), "product": "tea"}
    )
    orders.assign(amount=rng.gamma(2, 5, 900)).to_csv("orders.csv", index_label="id")
    changes = {"day": ["2021-01-01", "2021-04-01"], "product": "tea", "price": [2, 3]}
    pd.DataFrame(changes).to_csv("prices.csv", index=False)


def test_a_history_sees_only_earlier_days():
    write_orders()
    assert follow("docs/recipes.md", "Add a customer's history without leaking") == 3
    rows = pd.read_parquet("orders_with_history.parquet")
    for row in rows[::30].itertuples():
        earlier = rows[(rows["customer"] == row.customer) & (rows["day"] < row.day)]
        assert row.mean_so_far == pytest.approx(earlier["amount"].mean(), nan_ok=True)
        assert row.price == (3 if row.day >= pd.Timestamp("2021-04-01") else 2)


def test_the_recipes(tmp_path):
    sales = two_regimes(900).rename(columns={"Loan id": "id", "y": "price"})
    noise = np.random.default_rng(0).normal(size=(2, 900))
    sales = sales.assign(model_old=sales["price"] + noise[0], model_new=sales["price"] + noise[1])
    sales[:700].to_csv("sales.csv", index=False)
    sales[700:].assign(day="2021-03-01").to_csv("new_sales.csv", index=False)
    customers(900).to_csv("customers.csv", index=False)
    customers(50, 1).drop(columns="churned").to_csv("todays_customers.csv", index=False)
    days = sales.rename(
        columns={"price": "departures", "model_old": "forecast_a", "model_new": "forecast_b"}
    )
    days[:800].to_csv("departures.csv", index=False)
    days[800:].drop(columns="departures").to_csv("tomorrow.csv", index=False)
    prompts(600).to_parquet("results.parquet")
    prompts(50, 1)[["id", "prompt"]].to_parquet("prompts.parquet")
    as_log(prompts(900, 2)).to_json("log.jsonl", orient="records", lines=True)
    newcomer = prompts(100, 3)[["id", "prompt"]].assign(llm="newcomer", score=1, cost=2)
    newcomer.to_json("new_model.jsonl", orient="records", lines=True)
    solver_runs(600).to_csv("runtimes.csv", index=False)
    assert follow("docs/recipes.md", but=("Add a customer", "Price", "Decide on credit")) > 12
    assert (tmp_path / "served/MLmodel").exists()
    assert (table(tmp_path / "picks/live")["estimate"] == "newcomer").mean() > 0.4
