"""Whole runs on classes, on another loss with weights, and on prompts with costs."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.svm import LinearSVC

import personas as api
from support import facts, personas, prompts, refusal, solver_runs, table, two_regimes

CLASSES = ["High", "Low", "none", "rare"]


def labelled(rows, seed):
    frame = two_regimes(rows, seed).drop(columns="day")
    frame["y"] = np.select(
        [frame.index == 7, frame["y"] > 2, frame["y"] < -2], ["rare", "High", "Low"], "none"
    )
    right = np.where(frame["regime"] == "smooth", 0.7, 0.25)
    for name in CLASSES:
        frame[f"theirs_{name}"] = np.where(frame["y"] == name, right, (1 - right) / 3)
    return frame


def test_classes_from_training_to_late_labels(tmp_path, capsys):
    frame, new, numbers = labelled(2_000, 0), labelled(200, 1), ["x", "z (m)"]
    own = {
        "fitted": LogisticRegression().fit(new[numbers], new["y"].str.upper()),
        "votes": LinearSVC(),
    }
    settings = {
        "pool.algorithms": ["random_forest"],
        "evaluate.rivals": ["average"],
        "train.min_steps": 40,
    }
    roles = {"label": "y", "id": "Loan id", "predictions": "theirs_*", "regressors": own}
    run = api.run(frame, **roles, output=tmp_path / "run", config="quick", settings=settings)
    assert "under 10 rows, such as 'rare'" in capsys.readouterr().err
    assert set(table(tmp_path / "run/regressors")["algorithm"]) == {"random_forest", "theirs", *own}

    chosen = table(tmp_path / "run/selections").merge(frame)
    probabilities = pd.DataFrame(map(dict, chosen["probabilities"]))
    assert list(probabilities) == CLASSES
    assert probabilities.idxmax(axis=1).tolist() == chosen["estimate"].tolist()
    metrics = table(tmp_path / "run/metrics").set_index("selector")
    inside = np.mean(
        [label in own for label, own in zip(chosen["y"], chosen["classes"], strict=True)]
    )
    expected = [
        log_loss(chosen["y"], probabilities, labels=CLASSES),
        (chosen["estimate"] == chosen["y"]).mean(),
        inside,
    ]
    assert metrics.loc["estimate", ["loss", "accuracy", "coverage"]].tolist() == pytest.approx(
        expected
    )
    assert metrics["mae"].isna().all()
    assert inside > 0.88
    # Too few rows are known of one class to rule it out anywhere.
    assert all("rare" in own for own in chosen["classes"])
    assert chosen["classes"].map(len).mean() < 2.2
    assert "use the blend: its error is" in run.verdict
    assert run.explain(new["Loan id"][3], new).estimate == run.predict(new)["estimate"][3]

    new.assign(y=new["y"].mask(new.index < 2, "unheard of")).to_csv(
        tmp_path / "new.csv", index=False
    )
    personas(
        "select",
        "--run",
        tmp_path / "run",
        "--input",
        tmp_path / "new.csv",
        "--output",
        tmp_path / "out",
        "--all-predictions",
    )
    assert table(tmp_path / "out")["estimate"].tolist() == run.predict(new)["estimate"].tolist()
    late = ("--selections", tmp_path / "out", "--labels", tmp_path / "new.csv")
    personas("evaluate", "--run", tmp_path / "run", *late, "--output", tmp_path / "figures")
    [figures] = table(tmp_path / "figures").to_dict("records")
    assert (figures["labelled"], figures["compared"], figures["unseen_classes"]) == (200, 200, 2)
    assert figures["accuracy"] == pytest.approx(
        (run.predict(new)["estimate"] == new["y"])[2:].sum() / 200
    )

    # Only the run's own classes are labels, however a late file writes its empty cells.
    new.assign(y=new["y"].mask(new.index < 50, "NA").mask(new.index < 20, "")).to_csv(late[-1])
    personas("evaluate", "--run", tmp_path / "run", *late, "--output", tmp_path / "figures")
    assert table(tmp_path / "figures")["labelled"].tolist() == [150]


def test_a_quantile_with_weights_forward_in_time_blends_errors_that_cancel(tmp_path):
    frame, rng = two_regimes(2_000), np.random.default_rng(0)
    noise = rng.normal(0, 3, 2_000)
    frame = frame.assign(y=frame["y"] + noise, w=rng.integers(4, size=2_000))
    apart, both = rng.normal(0, 30, 2_000), frame["y"] + rng.normal(0, 0.1, 2_000)
    frame = frame.assign(up=both + apart, down=both - apart)
    roles = {
        "label": "y",
        "id": "Loan id",
        "time": "day",
        "weight": "w",
        "predictions": ["up", "down"],
    }
    settings = {"evaluate.rivals": ["average"], "train.min_steps": 16, "train.anchor": False}
    run = api.run(frame, **roles, loss="quantile:0.9", output=tmp_path, settings=settings)
    assert facts(tmp_path, "prepare")["rows_without_weight"] == (frame["w"] == 0).sum()
    assert "use the blend" in run.verdict
    assert table(tmp_path / "regressors")["weight"].tolist() == pytest.approx([0.5, 0.5])

    chosen = table(tmp_path / "selections").merge(frame)
    np.testing.assert_allclose(chosen["estimate"], chosen["y"] + 0.13, atol=0.5)
    copies = chosen.loc[chosen.index.repeat(chosen["w"])]
    blend = table(tmp_path / "metrics").set_index("selector").loc["blend"]
    assert blend["loss"] == pytest.approx(
        mean_pinball_loss(copies["y"], copies["blend"], alpha=0.9)
    )
    assert blend["mae"] == pytest.approx((copies["y"] - copies["blend"]).abs().mean())
    assert (copies["y"] < copies["blend"]).mean() == pytest.approx(0.9, abs=0.1)
    periods = dict(table(tmp_path / "personas")["by_period"][0])
    assert min(periods) == str(chosen["day"].min().date())


def test_in_time_tuned_boosting_is_a_member_unless_its_own_fit_does_better(tmp_path):
    boosted = ["catboost", "gradient_boosting"]
    short = {"pool.algorithms": boosted, "pool.effort": 0.002, "train.min_steps": 16}
    roles, shares = {"label": "y", "time": "day", "output": tmp_path}, []
    for rounds in (1, 300):
        api.run(two_regimes(600), **roles, settings=short | {"evaluate.boosting_rounds": rounds})
        losses = table(tmp_path / "metrics").set_index("selector")["loss"]
        shares.append(losses["tuned_boosting"] / losses[boosted].min())
    assert shares[0] == pytest.approx(1)
    assert shares[1] < 0.95


def test_prompts_are_routed_within_a_budget_though_half_the_runs_are_absent(tmp_path, capsys):
    frame, new = prompts(4_000), prompts(600, 1)
    for name in ("small", "large", "idle"):
        absent = np.random.default_rng(len(name) + ord(name[0])).random(4_000) < 0.5
        frame.loc[absent, [f"score_{name}", f"cost_{name}"]] = np.nan
    roles = {
        "id": "id",
        "text": "prompt",
        "scores": "score_*",
        "costs": "cost_*",
        "drop": "subject",
    }
    settings = {"data.absent": "not_run", "evaluate.rivals": False, "pairs.per_row": 2}
    run = api.run(frame, **roles, output=tmp_path / "run", config="quick", settings=settings)
    assert re.search(
        r"At the score of large, routing saves [3-6]\d% of its cost \(95%", run.verdict
    )
    frontier = table(tmp_path / "run/frontier")
    assert frontier.set_index("selector").loc["large", ["cost", "score"]].tolist() == pytest.approx(
        [11, 0.9], rel=0.12
    )
    found = table(tmp_path / "run/personas").set_index("best_algorithm")
    assert "tenant" in str(found.at["large", "description"])

    new.to_parquet(source := tmp_path / "new.parquet")
    select = ("select", "--run", tmp_path / "run", "--input", source, "--output", tmp_path / "out")
    personas(*select, "--budget", 6, "--max-loss", 1.5)
    chosen = table(tmp_path / "out")["estimate"]
    assert chosen.tolist() == run.predict(new, budget=6)["estimate"].tolist()
    paid, got = (
        np.mean([new.at[at, f"{part}_{name}"] for at, name in chosen.items()])
        for part in ("cost", "score")
    )
    assert paid == pytest.approx(6, rel=0.03)
    assert got > 0.85
    new.assign(prompt="").to_parquet(source)
    personas(*select, "--budget", 6)
    assert table(tmp_path / "out/_drift")["broken"].tolist() == ["prompt"]
    assert (
        run.predict(new[:2], budget=6, exclude="small")["ranking"].map(set).tolist()
        == [{"large", "idle"}] * 2
    )
    assert "the mean cost of the cheapest algorithm, small" in refusal(
        capsys, *select, "--budget", 0.1
    )
    assert "prompt (its wording)" in run.explain(3, new).summary


def test_runtimes_with_a_cutoff_get_schedules(tmp_path):
    runs, settings = solver_runs(900), {"evaluate.rivals": False, "pairs.per_row": 2}
    roles = {"id": "id", "costs": "time_*", "cutoff": 100}
    run = api.run(runs, **roles, output=tmp_path, config="quick", settings=settings)
    losses = table(tmp_path / "metrics").set_index("selector")["loss"]
    assert losses["schedule"] < 0.2 * losses["personas"]
    chosen = table(tmp_path / "selections").merge(runs)
    assert list(map(list, chosen["schedule"])) == run.predict(chosen)["schedule"].tolist()
    without = run.predict(runs, exclude="quick")["schedule"].sum()
    assert {turn["algorithm"] for turn in without} == {"steady", "deep"}
