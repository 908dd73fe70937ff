"""Late labels: their table, and the models that follow from it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from personas import load
from support import contents, facts, personas, refusal, table, two_regimes

ID = "Loan id"
LATER = two_regimes(300, seed=5)


def unseen(count, first=10_000, shift=0):
    rows = two_regimes(count, seed=first).eval(f"y = y + {shift}")
    return rows.assign(**{ID: [f"{first + number:07d}" for number in range(count)]})


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.fixture
def update(copy, tmp_path, capsys):
    def send(rows, *flags, to=copy, refused=False):
        rows.to_parquet(source := tmp_path / "late.parquet")
        command = ("update", "--run", to, "--input", source, *flags)
        if refused:
            return refusal(capsys, *command)
        personas(*command)
        return capsys.readouterr().out

    return send


def answers(run, model=None):
    return load(run, model).predict(LATER).drop(columns="model")


def error(run, shift, model=None):
    return (answers(run, model)["estimate"] - LATER["y"] - shift).abs().mean()


def test_a_repeat_changes_nothing_and_a_withdrawal_undoes_a_row(copy, source, update, capsys):
    personas("update", "--run", copy, "--input", source)
    assert "Model 1 has all 3,000 of these rows already" in capsys.readouterr().out

    rows = unseen(3_000, shift=3)
    assert "with 3,000 new or corrected rows" in update(pd.concat([two_regimes(3_000), rows]))
    assert error(copy, 3) < 0.3 * error(copy, 3, model=1)
    chosen = answers(copy)
    assert 0.85 < (LATER["y"] + 3).between(chosen["lower"], chosen["upper"]).mean() < 0.97
    assert load(copy).verdict.endswith("measured on model 1, before any update.")
    assert load(copy).late_labels.count() == 3_000

    respelt = rows.astype({ID: float, "day": str}).assign(note="sent twice")
    assert "Model 2 has all 3,000 of these rows already" in update(respelt[::-1])
    personas("publish", "--run", copy, "--model", 1)
    assert "is model 1 with the late labels that it lacked" in update(rows[:1])
    pd.testing.assert_frame_equal(answers(copy), chosen)

    update(rows.assign(w=0, y=None), "--weight", "w")
    pd.testing.assert_frame_equal(answers(copy), answers(copy, 1))


def test_an_update_stores_only_what_is_new_and_outlives_the_older_models(run, copy, update):
    def stored_bytes(folder):
        return sum({file.stat().st_ino: file.stat().st_size for file in folder.rglob("*")}.values())

    trained = {file.name for file in (copy / "models/1").iterdir()}
    for first in (10_000, 20_000):
        update(unseen(20, first))
    assert {file.name for file in (copy / "models/3").iterdir()} & trained == {
        "model.json",
        "columns.json",
    }
    assert stored_bytes(copy / "models/3") < 0.1 * stored_bytes(copy / "models/1")
    before = answers(copy)
    for version in "12":
        shutil.rmtree(copy / "models" / version)
    moved = copy.rename(copy.with_name("moved"))  # so that nothing comes from a cache
    pd.testing.assert_frame_equal(answers(moved), before)
    assert load(moved).report == load(run).report


def test_a_broken_batch_changes_nothing_until_it_is_accepted(run, copy, update, tmp_path):
    rows, before = unseen(300), contents(copy / "models")
    swapped = rows.rename(columns={"x": "z (m)", "z (m)": "x"})
    assert "another unit" in update(rows.eval("y = y * 100"), refused=True)
    assert "look swapped" in update(swapped, refused=True)
    assert contents(copy / "models") == before
    assert not (copy / "late_labels").exists()

    update(swapped, "--accept")
    assert "with 300 new or corrected rows" in update(rows)
    update(rows, to=(clean := shutil.copytree(run, tmp_path / "clean")))
    pd.testing.assert_frame_equal(answers(copy), answers(clean))


def test_a_challenger_is_not_judged_on_rows_that_it_remembers(copy, update, tmp_path, capsys):
    rows = unseen(400, shift=3)
    update(rows[:250])
    rows.to_csv(source := tmp_path / "batch.csv", index=False)
    select = ("select", "--run", copy, "--input", source, "--output", out := tmp_path / "out")
    select += ("--model", 1, "--batch", "b")
    evaluate = ("evaluate", "--run", copy, "--selections", out, "--labels", source)
    personas(*select, "--shadow", 2)
    personas(*evaluate)
    assert "better than what was served: on the same 150 rows" in capsys.readouterr().out
    personas(*select)
    personas(*evaluate)
    assert "shadow" not in capsys.readouterr().out
    # Only the labels have moved, which no column shows.
    assert "over --max-loss" in refusal(capsys, *select, "--max-loss", 1.5)


def test_retraining_learns_the_late_rows_and_must_match_the_update(copy, run_arguments, update):
    corrected = two_regimes(3_000)[:2].assign(y=[0.125, None], w=[1, 0])
    update(pd.concat([unseen(2_000, shift=3).assign(w=1), corrected]), "--weight", "w")
    personas(*run_arguments, "--output", copy, "--set", "evaluate.rivals=false")
    labels = table(copy / "rows").set_index("row_id")["label"]
    assert (len(labels), labels["00000"], "00001" in labels) == (4_999, 0.125, False)

    comparison = facts(copy, "index")["comparison"]
    assert comparison["measure"] == "error on the newest late labels"
    assert max(comparison["current"], comparison["new"]) < 0.3 * error(copy, 3, model=1)
    assert error(copy, 3) <= 1.2 * error(copy, 3, model=2)


@pytest.mark.exhaustive
def test_any_history_gives_the_model_of_its_final_table(run, update, tmp_path_factory):
    known = pd.concat([two_regimes(3_000)[:40], unseen(160)], ignore_index=True).assign(w=1.0)
    spans = st.builds(
        lambda at, size: known[at : at + size], st.integers(0, 180), st.integers(20, 120)
    )

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.run, self.final = self.fresh(), known[:0]

        def fresh(self):
            return shutil.copytree(run, tmp_path_factory.mktemp("history") / "run")

        def send(self, rows, ids=str):
            update(rows.astype({ID: ids}), "--weight", "w", "--accept", to=self.run)
            self.final = pd.concat([self.final, rows]).drop_duplicates(ID, keep="last")

        @rule(rows=spans, ids=st.sampled_from([str, int, float]))
        def repeat(self, rows, ids):
            self.send(rows, ids)

        @rule(rows=spans, column=st.sampled_from(["y", "x", "w"]))
        def correct(self, rows, column):
            self.send(rows.assign(**{column: np.abs(rows[column]) / 2}))

        @rule(rows=spans)
        def withdraw(self, rows):
            self.send(rows.assign(w=0.0))

        def teardown(self):
            if len(self.final):
                update(self.final, "--weight", "w", "--accept", to=(direct := self.fresh()))
                pd.testing.assert_frame_equal(answers(self.run), answers(direct))

    few = settings(max_examples=3, stateful_step_count=5, deadline=None, derandomize=True)
    run_state_machine_as_test(
        History, settings=settings(few, suppress_health_check=list(HealthCheck))
    )
