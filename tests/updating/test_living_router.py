"""A router from a log, through exploration and updates, to a new model and a retraining."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from mlflow import pyfunc

from personas import PersonasError, load
from personas.model.constraints import Constraints
from personas.store import model_files
from support import as_log, facts, personas, prompts, refusal, solver_runs, table

SMALL = ("--config", "quick", "--set", "evaluate.rivals=false", "--set", "pairs.per_row=1")
ROLES = ("--id", "id", "--text", "prompt", "--algorithm", "llm", "--scores", "score")
NEW = prompts(1_000, 1)


def paid(rows, chosen, part="cost"):
    return np.mean([rows.at[at, f"{part}_{name}"] for at, name in chosen["estimate"].items()])


def with_lawyer(rows):
    """A cheap model that is good at law alone."""
    chance = np.where(rows["subject"] == "law", 0.95, 0.1)
    score = 1.0 * (np.random.default_rng(5).random(len(rows)) < chance)
    return rows.assign(score_lawyer=score, cost_lawyer=2 * rows["cost_small"])


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    source = tmp_path_factory.mktemp("log") / "log.parquet"
    as_log(prompts(5_000)).to_parquet(source)
    return ("run", "--input", source, *ROLES, "--costs", "cost", *SMALL)


@pytest.fixture(scope="module")
def router(arguments, tmp_path_factory):
    personas(
        *arguments, "--propensity", "chance", "--output", folder := tmp_path_factory.mktemp("r")
    )
    return folder


@pytest.fixture
def copy(router, tmp_path):
    return shutil.copytree(router, tmp_path / "run")


def test_a_log_gives_a_better_router_and_an_interval_that_holds_its_worth(router):
    run = load(router)
    found, worth = run.frame("metrics").set_index("selector"), paid(NEW, run.predict(NEW), "score")
    assert found.at["estimate", "value_low"] < worth < found.at["estimate", "value_high"]
    assert worth > 0.88 > 0.62 > found.at["logged", "value"]
    assert found.at["estimate", "above_logged_low"] > 0
    assert re.search(
        r"the logging router's is 0\.\d+\. The difference is \+0\.\d+ \(95%", run.verdict
    )
    assert facts(router, "evaluate")["outcome"] == "gain"
    assert "The router that wrote the log" in run.report


def test_a_log_without_chances_is_not_taken_for_random(copy, arguments):
    personas(*arguments, "--drop", "chance", "--output", copy, "--set", "publish.tolerance=9")
    assert "not treated as random" in load(copy).verdict
    assert "interval" not in load(copy).verdict
    assert paid(NEW, load(copy).predict(NEW), "score") > 0.85


def test_chances_that_are_none_are_refused(arguments, tmp_path, capsys):
    said = refusal(capsys, *arguments, "--propensity", "score", "--output", tmp_path / "run")
    assert "'score', which is not a column" in said
    as_log(prompts(200)).assign(chance=[0, 1.5, None, 1] * 50).to_csv(tmp_path / "log.csv")
    bad = ("--input", tmp_path / "log.csv", "--propensity", "chance", "--output", tmp_path / "run")
    assert "empty or outside (0, 1] in 150 rows" in refusal(capsys, *arguments, *bad)


def test_every_batch_keeps_to_its_budget_or_is_refused(router):
    run, long = load(router), NEW.assign(prompt=(NEW["prompt"] + " ") * 30)
    for size in (1, 20, 199, 1_000):
        assert run.predict(NEW[1 : size + 1], budget=4)["expected_cost"].mean() <= 4
    chosen = run.predict(long, budget=100)
    assert paid(NEW, chosen) * 30 == pytest.approx(100, rel=0.05)
    with pytest.raises(PersonasError, match="of these rows with the cheapest algorithm for each"):
        run.predict(long, budget=4)


def test_calls_of_one_row_keep_to_it_by_their_balance(router, tmp_path):
    personas("export", "--run", router, "--output", tmp_path / "model")
    exported, balance, calls = pyfunc.load_model(str(tmp_path / "model")), 0.0, []
    for at in range(150):
        calls.append(exported.predict(NEW[at : at + 1], {"budget": 4.0, "balance": balance}))
        balance = float(calls[-1]["balance"].iloc[0])
        assert balance >= 0
    chosen = pd.concat(calls)
    assert 3.7 < chosen["expected_cost"].mean() == pytest.approx(4 - balance / 150)
    assert (
        paid(NEW, chosen, "score")
        > paid(NEW, load(router).predict(NEW[:150], budget=4), "score") - 0.04
    )
    personas("export", "--run", router, "--output", tmp_path / "exact", "--with-rows")
    asked, exact = {"budget": 2.0, "explore": 0.1}, pyfunc.load_model(str(tmp_path / "exact"))
    pd.testing.assert_frame_equal(exact.predict(NEW, asked), load(router).predict(NEW, **asked))


def test_what_explores_is_a_log_for_the_next_update(copy, tmp_path, capsys):
    NEW.to_parquet(source := tmp_path / "new.parquet")
    select = ("select", "--run", copy, "--input", source, "--output", tmp_path / "picks")
    personas(*select, "--explore", 0.2, "--budget", 5, "--keep", "prompt")
    chosen, expected = table(tmp_path / "picks"), load(copy).predict(NEW, explore=0.2, budget=5)
    assert (
        chosen["algorithm"].tolist() == chosen["estimate"].tolist() == expected["estimate"].tolist()
    )
    assert chosen["propensity"].tolist() == pytest.approx(expected["propensity"].tolist())
    assert chosen["expected_cost"].mean() <= 5
    # Each algorithm's rows, weighed by their chances, stand for all of the rows.
    stands_for = (1 / chosen["propensity"]).groupby(chosen["algorithm"]).sum() / len(chosen)
    assert stands_for.tolist() == pytest.approx([1, 1, 1], abs=0.5)

    # The large model has since got worse, and the small one costs twice as much.
    now = NEW.assign(score_large=NEW["score_idle"], cost_small=2 * NEW["cost_small"])
    results = {
        part: [now.at[at, f"{part}_{name}"] for at, name in chosen["algorithm"].items()]
        for part in ("score", "cost")
    }
    log = chosen.drop(columns="ranking").assign(**results).rename(columns={"algorithm": "llm"})
    log.assign(score=100 * log["score"]).to_csv(tmp_path / "log.csv")
    update = ("update", "--run", copy, "--input", tmp_path / "log.csv")
    assert "looks broken" in refusal(capsys, *update)
    log.to_csv(tmp_path / "log.csv")
    for said in ("Model 2 is model 1 with 1,000 new", "Model 2 has all 1,000"):
        personas(*update)
        assert said in capsys.readouterr().out
    after = load(copy).predict(now)
    assert (after["estimate"] == "large").mean() < 0.25
    assert set(after["estimate"][now["subject"] == "sums"]) == {"small"}
    assert after["expected_cost"].mean() == pytest.approx(paid(now, after), rel=0.02)
    assert load(copy).frame("late_outcomes")["propensity"].max() < 1


def test_a_new_model_joins_once_there_is_enough_and_outlasts_retraining(
    copy, arguments, tmp_path, capsys
):
    rows, new = with_lawyer(prompts(200, 2)).filter(regex="^id$|prompt|lawyer"), with_lawyer(NEW)
    update = ("update", "--run", copy, "--input", source := tmp_path / "lawyer.csv")
    rows[:12].to_csv(source)
    assert "lawyer has 12 outcomes, and needs 30" in refusal(capsys, *update)
    rows[12:].drop(columns="cost_lawyer").assign(score_Other=1).to_csv(source)
    assert "Other has no cost" in refusal(capsys, *update)
    rows[12:].rename(columns={"score_lawyer": "Score_lawyer"}).to_csv(source)
    personas(*update)
    assert "lawyer joins the pool" in capsys.readouterr().out

    def check():
        chosen = load(copy).predict(new, budget=2.5)
        assert paid(new, chosen, "score") > 0.9
        assert paid(new, chosen) == pytest.approx(chosen["expected_cost"].mean(), rel=0.02)
        assert "lawyer" not in load(copy).predict(new, exclude="lawyer")["ranking"].sum()
        assert "lawyer" in load(copy).explain(1, new).algorithms.index
        return chosen

    new.to_parquet(source := tmp_path / "new.parquet")
    picks = ("--input", source, "--output", tmp_path / "picks", "--budget", 2.5)
    personas("select", "--run", copy, *picks)
    assert table(tmp_path / "picks")["estimate"].tolist() == check()["estimate"].tolist()
    personas("export", "--run", copy, "--output", tmp_path / "model", "--with-rows")
    exported = pyfunc.load_model(str(tmp_path / "model")).predict(new, {"budget": 2.5})
    pd.testing.assert_frame_equal(exported, check())
    personas("index", "--run", copy, "--force")
    assert set(check()["model"]) == {"3"}
    assert paid(new, load(copy, 1).predict(new, budget=2.5), "score") < 0.75

    rows.assign(counts=0).to_csv(update[-1])
    personas(*update, "--weight", "counts")
    assert "lawyer" not in load(copy).predict(new)["ranking"][0]


@pytest.mark.exhaustive
def test_a_new_solver_takes_the_problems_that_it_is_good_at(tmp_path, capsys):
    runs = solver_runs(900).assign(size=np.random.default_rng(0).random(900))
    runs.to_csv(source := tmp_path / "runs.csv", index=False)
    roles = ("--id", "id", "--costs", "time_steady,time_quick,time_deep", "--cutoff", 100)
    personas("run", "--input", source, *roles, *SMALL, "--output", tmp_path / "run")
    runs[:150].assign(time_new=np.where(runs["kind"][:150] == "hard", 2, np.inf), day=3).to_csv(
        source, index=False
    )
    runs.assign(time_quick=1_000 * runs["time_quick"]).to_csv(wrong := tmp_path / "ms.csv")
    said = refusal(capsys, "update", "--run", tmp_path / "run", "--input", wrong)
    assert "many results of time_quick lie far beyond" in said
    personas("update", "--run", tmp_path / "run", "--input", source)
    assert "time_new joins the pool" in capsys.readouterr().out
    chosen = load(tmp_path / "run").predict(runs)
    assert ((chosen["estimate"] == "time_new") == (runs["kind"] == "hard")).mean() > 0.9
    assert set(chosen["ranking"][0]) == {"time_steady", "time_quick", "time_deep", "time_new"}
    assert "time_new" in {turn["algorithm"] for turn in chosen["schedule"].sum()}


def test_a_transformers_picks_do_not_follow_the_partitions(spark, router, tmp_path):
    rows, run = prompts(120, seed=7)[["id", "prompt"]], load(router)
    frame, asked = spark.createDataFrame(rows), {"budget": 4}

    def picks(chosen):
        return [row.estimate for row in chosen.orderBy("id").collect()]

    in_memory = run.predict(rows, **asked)["estimate"].tolist()
    assert 0 < in_memory.count("large") < 60
    assert picks(run.transformer(**asked).transform(frame.repartition(20))) == in_memory

    frame.repartition(6).write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(frame.schema).parquet(str(tmp_path / "in"))
    writer = run.transformer(**asked).transform(stream).writeStream.trigger(availableNow=True)
    writer.start(
        str(tmp_path / "out"), checkpointLocation=str(tmp_path / "state")
    ).awaitTermination()
    model = model_files.load(model_files.manifest(f"{router}/models"))
    alone = Constraints(**asked).select(model, rows, is_part=True)["estimate"].tolist()
    assert picks(spark.read.parquet(str(tmp_path / "out"))) == alone
    assert "large" in alone


def test_without_an_id_another_outcome_for_a_prompt_is_kept_beside_the_first(copy, tmp_path):
    log = as_log(prompts(40, seed=8)).drop(columns="id")
    for score, options, outcomes in ((0, (), 40), (1, (), 80), (0.5, ("--corrections",), 80)):
        log.assign(score=score).to_parquet(source := tmp_path / "late.parquet")
        personas("update", "--run", copy, "--input", source, "--accept", *options)
        assert len(recorded := load(copy).frame("late_outcomes")) == outcomes
    assert set(recorded["result"]) == {0, 0.5}
