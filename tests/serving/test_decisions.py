"""One run on two classes, from its payoff to its drivers, its segments and a comparison."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from mlflow import pyfunc
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from personas import load
from support import customers, facts, personas, refusal, table

PAYOFF = ("--set", "select.payoff={yes: {yes: 10}, no: {yes: -1}}")
SMALL = ("--config", "quick", "--set", "train.min_steps=24", "--set", "pairs.per_row=1")
POOL = ("--set", "pool.algorithms=[logistic, gradient_boosting, naive_bayes]")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    customers(4_000).to_csv((folder := tmp_path_factory.mktemp("calls")) / "old.csv", index=False)
    customers(500, 1).to_csv(folder / "new.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def arguments(folder):
    roles = ("--label", "churned", "--drop", "id,branch", "--segments", "branch,Age")
    return ("run", "--input", folder / "old.csv", *roles, *SMALL, *POOL, *PAYOFF)


@pytest.fixture(scope="module")
def calls(folder, arguments):
    personas(*arguments, "--output", folder / "run")
    return load(folder / "run")


@pytest.fixture(scope="module")
def tested(calls):
    """The test rows, with their labels and segments."""
    rows = calls.frame("selections").merge(calls.frame("rows"))
    branch, age = np.stack(rows["segments"]).T
    chance = rows["probabilities"].str["yes"]
    return rows.assign(chance=chance, is_yes=rows["label"] == "yes", branch=branch, age=age)


def test_the_payoff_decides_and_the_metrics_are_scikit_learns(calls, tested):
    is_called = tested["estimate"] == "yes"
    assert is_called.equals(tested["chance"] > 1 / 11)
    expected = (11 * tested["chance"] - 1).clip(0)
    assert tested["expected_payoff"].tolist() == pytest.approx(expected.tolist())
    found, given = calls.frame("metrics").set_index("selector"), tested[["is_yes", "chance"]]
    for name, value in {
        "auc": roc_auc_score(*given.to_numpy(float).T),
        "average_precision": average_precision_score(*given.to_numpy(float).T),
        "payoff": (is_called * (11 * tested["is_yes"] - 1)).mean(),
    }.items():
        low, middle, high = found.loc["estimate", [f"{name}_low", name, f"{name}_high"]]
        assert low < middle == pytest.approx(value)
        assert middle < high
    assert found.at["constant", "auc"] == 0.5


def test_another_decision_rule_needs_no_retraining(calls, folder, tmp_path, capsys):
    new = pd.read_csv(folder / "new.csv")
    chance = calls.predict(new)["probabilities"].str["yes"]
    expected = np.where(chance >= 0.3, "yes", "no").tolist()
    select = ("select", "--run", folder / "run", "--input", folder / "new.csv", "--keep", "id")
    select += ("--output", picks := tmp_path / "picks")
    personas("export", "--run", folder / "run", "--output", tmp_path / "model")
    exported = pyfunc.load_model(str(tmp_path / "model"))
    assert exported.predict(new)["estimate"].equals(calls.predict(new)["estimate"])
    assert exported.predict(new, {"threshold": 0.3})["estimate"].tolist() == expected
    assert calls.predict(new, threshold=0.7, positive="no")["estimate"].tolist() == expected
    for asked in (("--threshold", 0.3), ("--set", "select.payoff={yes: {yes: 7}, no: {yes: -3}}")):
        personas(*select, *asked)
        chosen = table(picks).set_index("id").loc[new["id"]]
        assert chosen["estimate"].tolist() == expected
    assert "'maybe', which is not" in refusal(capsys, *select, "--set", "select.payoff.maybe.no=1")

    late = ("--selections", picks, "--labels", folder / "new.csv", "--output", tmp_path / "late")
    personas("evaluate", "--run", folder / "run", *late)
    [figures] = table(tmp_path / "late").to_dict("records")
    assert (
        figures["auc_low"] < figures["auc"] == pytest.approx(roc_auc_score(new["churned"], chance))
    )
    assert figures["accuracy"] == pytest.approx((new["churned"] == expected).mean())


def test_both_classes_stay_in_their_sets_after_an_update(calls, folder, tmp_path):
    copy, new = shutil.copytree(folder / "run", tmp_path / "run"), customers(8_000, 2)
    personas("update", "--run", copy, "--input", folder / "new.csv")
    for run in (calls, load(copy)):
        sets = run.predict(new)["classes"]
        covered = new["churned"].combine(sets, lambda label, own: label in own).astype(float)
        assert covered.groupby(new["churned"]).mean().tolist() == pytest.approx([0.9] * 2, abs=0.07)
        assert set(sets.map(len)) == {1, 2}


def test_importance_finds_the_columns_that_matter(calls):
    found = calls.frame("importance").set_index("column")
    assert set(found.index) == {"age", "plan", "noise"}
    assert (found.loc[["age", "plan"], "low"] > 0).all()
    assert found.at["noise", "high"] < found.loc[["age", "plan"], "importance"].min()


def test_segments_and_personas_say_how_their_rows_turned_out(calls, tested):
    segments, found = calls.frame("segments"), calls.frame("personas").set_index("persona")
    branches = segments[segments["column"] == "branch"].set_index("level")
    assert set(branches.index) == {"<b>North</b>", "South"}
    for groups, figures in (("branch", branches), ("persona", found)):
        for level, own in tested.groupby(groups):
            expected = own["is_yes"].mean(), log_loss(own["is_yes"], own["chance"], labels=[0, 1])
            assert tuple(figures.loc[level, ["label_mean", "loss"]]) == pytest.approx(expected)
    ages = segments[segments["column"] == "age"]
    assert ages["rows"].sum() == len(tested)
    assert ages["label_mean"].iloc[0] > 2 * ages["label_mean"].iloc[-1]
    assert len(found) > 1
    assert all(f"{rate:.1%}" in calls.report for rate in found["label_mean"])
    assert found["weights"].map(lambda own: sum(own.values())).tolist() == pytest.approx(
        [1] * len(found)
    )
    assert "&lt;b&gt;North" in calls.report
    assert not re.search(r"-0(\.0)?%|nan|<b>North", re.sub(r'src="[^"]*"', "", calls.report))


def test_a_new_payoff_keeps_the_training_and_a_wrong_one_is_refused_early(
    calls, folder, arguments, tmp_path, capsys
):
    copy = shutil.copytree(folder / "run", tmp_path / "run")
    assert "--positive names 'gone'" in refusal(
        capsys, *arguments, "--output", copy, "--positive", "gone"
    )
    personas(*arguments, "--output", copy, "--positive", "no")
    assert facts(copy, "train") == facts(folder / "run", "train")
    rates = (each.frame("personas")["label_mean"] for each in (calls, load(copy)))
    assert sum(rates).tolist() == pytest.approx([1] * len(calls.frame("personas")))


def test_compare_pairs_the_rows_of_runs_that_read_other_columns(
    calls, folder, arguments, tmp_path, capsys
):
    more = ("--set", "split.test_share=0.4", "--drop", "plan")
    personas(*arguments, *more, "--output", tmp_path / "without")
    capsys.readouterr()
    personas("compare", folder / "run", tmp_path / "without")
    said = capsys.readouterr().out
    assert re.search(r"split.test_share +0.1 +0.4\n", said)
    assert re.search(r"\nplan +0\.\d+\n", said)
    assert 80 < int(re.search(r"On the (\d+) test rows that neither", said)[1]) < 160
    assert "A is better, beyond the noise" in said
