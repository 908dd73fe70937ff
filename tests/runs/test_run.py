"""A whole run on a synthetic table, checked table by table."""

import json
import shutil
from dataclasses import replace
from zipfile import ZipFile

import faiss
import numpy as np
import pandas as pd
import pytest

from memory_engine import MemoryEngine
from personas.evaluation.verdict import BASELINES
from personas.pool.built_in import REGRESSORS
from personas.store.run_folder import RunFolder
from personas.training.progress import Progress
from support import facts, personas, refusal, table


def by_algorithm(column):
    return pd.DataFrame(column.tolist())


@pytest.fixture(scope="module", params=["informed", "route", "paper"])
def any_run(request, run, rerun):
    asked = ("--set", "evaluate.rivals=true") if request.param == "route" else ()
    return (
        run
        if request.param == "informed"
        else rerun(request.param, "--method", request.param, *asked)
    )


def test_all_eight_regressors_score_every_row_outside_the_pool(run):
    rows, errors = table(run / "rows"), table(run / "errors")
    assert errors["row_id"].tolist() == rows[rows["split"] != "pool"]["row_id"].tolist()
    predictions = by_algorithm(errors["predictions"])
    assert set(predictions) == set(REGRESSORS) == set(table(run / "regressors")["algorithm"])
    expected = predictions.sub(errors["label"], axis=0).abs()
    pd.testing.assert_frame_equal(by_algorithm(errors["errors"]), expected)


def test_only_train_rows_are_paired_and_held_rows_are_indexed_last(run, model):
    rows, pairs = table(run / "rows"), table(run / "pairs")
    train = set(rows[rows["split"] == "train"]["row_id"])
    assert {*pairs["left_id"], *pairs["right_id"]} <= train
    embeddings = table(run / "embeddings")
    assert set(embeddings["row_id"]) == train
    assert (
        faiss.read_index(str(run / "models/1/index.faiss")).ntotal
        == (rows["split"] != "pool").sum()
    )
    index = model.as_measured().selector.index.index
    indexed = index.reconstruct_n(0, index.ntotal).tolist()
    assert sorted(indexed) == sorted(vector.tolist() for vector in embeddings["embedding"])


def test_metrics_follow_from_the_selections(any_run):
    errors, chosen = table(any_run / "errors"), table(any_run / "selections")
    metrics = table(any_run / "metrics").set_index("selector")
    train, test = (errors[errors["split"] == split] for split in ("train", "test"))
    assert chosen["row_id"].tolist() == test["row_id"].tolist() == chosen["Loan id"].tolist()
    picked = [row[name] for row, name in zip(test["predictions"], chosen["algorithm"], strict=True)]
    np.testing.assert_allclose(chosen["prediction"], picked, rtol=1e-9)

    each, ours = by_algorithm(test["errors"]), np.abs(picked - test["label"].to_numpy())
    best = each[by_algorithm(train["errors"]).mean().idxmin()].mean()
    oracle = each.min(axis=1)
    assert metrics.loc[["single_best", "oracle"], "mae"].tolist() == pytest.approx(
        [best, oracle.mean()]
    )
    gain = best - ours.mean()
    assert metrics.loc[
        "personas", ["reduction", "gap_closed", "accuracy"]
    ].tolist() == pytest.approx(
        [gain / best, gain / (best - oracle.mean()), (ours == oracle).mean()]
    )
    assert set(REGRESSORS) < set(metrics.index)
    by_default = {"informed": {"tuned_boosting"}, "paper": {"tuned_boosting", "error_forest"}}
    assert set(BASELINES) & set(metrics.index) == by_default.get(any_run.name, set(BASELINES))
    shares = table(any_run / "pick_shares").query("selector == 'personas' and share > 0")
    expected = chosen["algorithm"].value_counts(normalize=True).to_dict()
    assert shares.set_index("algorithm")["share"].to_dict() == pytest.approx(expected)


def test_selection_pays_or_is_the_published_vote(any_run, picking_run):
    judged = picking_run if any_run.name == "informed" else any_run
    metrics = table(judged / "metrics").set_index("selector")
    if any_run.name == "paper":
        votes = metrics.loc[[f"vote_k{k}" for k in (3, 5, 16, 32, 128)], "mae"]
        assert np.isclose(votes, metrics.at["personas", "mae"], rtol=1e-12).any()
    else:
        assert metrics.at["personas", "reduction_low"] > 0


def test_the_blend_lies_in_an_interval_that_covers(run):
    chosen = table(run / "selections").merge(table(run / "rows")[["row_id", "label"]])
    assert chosen["blend"].between(chosen["lower"], chosen["upper"]).all()
    covered = chosen["label"].between(chosen["lower"], chosen["upper"]).mean()
    blend = table(run / "metrics").set_index("selector").loc["blend"]
    assert blend["coverage"] == pytest.approx(covered)
    assert blend["mae"] == pytest.approx((chosen["blend"] - chosen["label"]).abs().mean())
    assert 0.8 < covered < 0.98


def test_the_estimate_is_what_the_verdict_names(any_run):
    chosen = table(any_run / "selections").merge(table(any_run / "rows")[["row_id", "label"]])
    metrics, decided = table(any_run / "metrics").set_index("selector"), facts(any_run, "index")
    missed = (chosen["estimate"] - chosen["label"]).abs().mean()
    assert metrics.loc[["estimate", decided["serves"]], "loss"].tolist() == pytest.approx(
        [missed] * 2
    )
    # A few rows on the border between the regimes make half of the loss.
    assert 0.5 < chosen["expected_loss"].mean() / missed < 1.5
    titles = BASELINES | {"blend": "the blend", "personas": "the per-row pick"}
    assert f"use {titles[decided['serves']]}" in facts(any_run, "evaluate")["verdict"]


def test_members_without_weight_are_not_run_and_change_no_answer(run, model, source):
    weights = table(run / "regressors").set_index("algorithm")["weight"]
    assert weights.sum() == pytest.approx(1)
    idle = {model.pool.names[at] for at in model.selector.policy.idle}
    assert set() < idle <= set(weights.index[weights == 0])
    features, raw = model.inputs.read(pd.read_csv(source, nrows=300))
    with_all = model.select(features, raw, all_predictions=True)
    broken = {name: replace(model.pool.models[name], estimator=None) for name in idle}
    without = replace(model, pool=replace(model.pool, models=model.pool.models | broken))
    chosen = without.select(features, raw)
    pd.testing.assert_frame_equal(chosen, with_all[chosen.columns])


def test_built_in_members_are_stored_without_pickles(run):
    assert not list(run.glob("models/1/*.pkl"))
    assert not [
        name for name in ZipFile(run / "models/1/measured.zip").namelist() if ".pkl" in name
    ]


def test_ranks_count_each_regressors_places(run):
    places = by_algorithm(table(run / "errors").query("split == 'test'")["errors"]).rank(
        axis=1, method="min"
    )
    ranks = table(run / "ranks").query("algorithm == 'mlp'").set_index("rank")["share"]
    assert ranks.to_dict() == pytest.approx(places["mlp"].value_counts(normalize=True).to_dict())


def test_a_second_run_redoes_only_what_changed(run, rerun, capsys):
    again = rerun("no rivals", "--set", "evaluate.rivals=false")
    assert "On this table, use" in capsys.readouterr().out
    stages = json.loads((run / "run.json").read_text())["stages"]
    assert {name for name in stages if facts(again, name) != stages[name]} == {
        "rivals",
        "index",
        "select",
        "evaluate",
        "drivers",
        "report",
    }
    assert not set(BASELINES) & set(table(again / "metrics")["selector"])


def test_a_stage_refuses_stale_inputs(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    personas("normalize", "--run", copy)
    assert facts(copy, "normalize") == facts(run, "normalize")
    personas("normalize", "--run", copy, "--force")
    assert "first run: personas pairs" in refusal(capsys, "report", "--run", copy)


@pytest.mark.parametrize(("method", "waits"), [("informed", False), ("paper", True)])
def test_the_model_waits_for_pairs_only_if_it_learns_from_them(run, method, waits):
    folder = RunFolder.open(str(run))
    folder.settings = folder.settings.model_copy(update={"method": method})
    order = Progress(MemoryEngine(), folder).order()
    assert (order.index("pairs") < order.index("index")) == waits


def test_status_names_what_is_stale_and_why(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    shutil.rmtree(copy / "pairs")
    personas("status", "--run", copy)
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert "current" in lines["normalize"]
    assert "3,000 rows" in lines["prepare"]
    assert "the table pairs, which has since changed or gone" in lines["pairs"]
    assert "is behind pairs" in lines["report"]
    assert "current" in lines["train"]
    assert "published" in lines["1"]
    assert "scikit-learn" in lines["Libraries:"]


def test_refused_input_leaves_runs_as_they_were(run, run_arguments, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "copy")
    for output in (copy, tmp_path / "new"):
        assert "holds text" in refusal(
            capsys, *run_arguments, "--output", output, "--label", "regime", "--loss", "squared"
        )
    assert (copy / "run.json").read_text() == (run / "run.json").read_text()
    assert not (tmp_path / "new").exists()
