"""A table without ids, in which many rows are equal and the two classes are about as common."""

import shutil

import numpy as np
import pandas as pd
import pytest

from personas import load
from support import TINY_SETTINGS, personas


def visits(rows, yes, seed=0):
    rng = np.random.default_rng(seed)
    cells = pd.DataFrame(rng.integers(6, size=(rows, 3)), columns=["shop", "day", "hour"])
    chance = yes + (cells["shop"] - 2.5) / 10
    return cells.assign(bought=np.where(rng.random(rows) < chance, "yes", "no"))


def train(rows, folder):
    rows.to_csv(source := folder / "visits.csv", index=False)
    (settings := folder / "settings.yaml").write_text(TINY_SETTINGS)
    roles = ("--input", source, "--label", "bought", "--output", folder / "run")
    pool = "pool.algorithms=[logistic, naive_bayes]"
    personas("prepare", *roles, "--config", settings, "--set", pool, "--set", "pool.grids={}")
    for stage in ("fit", "score", "train", "index"):
        personas(stage, "--run", folder / "run")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    train(visits(900, yes=0.4), folder := tmp_path_factory.mktemp("visits"))
    return folder / "run"


@pytest.fixture
def copy(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


def tally(rows):
    return rows.value_counts(["shop", "day", "hour", "bought"]).sort_index()


def update(run, rows, *options):
    rows.to_csv(source := run.parent / "late.csv", index=False)
    personas("update", "--run", run, "--input", source, "--accept", *options)


def known(run):
    """Return each row's label by its id: that of training, unless the late labels have one."""
    trained, late = (load(run).frame(name).set_index("row_id") for name in ("rows", "late_labels"))
    assert trained.index.is_unique
    return late["class"].where(late["weight"] > 0, "withdrawn").combine_first(trained["label"])


def test_new_rows_never_replace_the_labels_of_equal_ones(copy, capsys):
    batches, before = [visits(900, yes=0.4)], load(copy).frame("rows").set_index("row_id")["label"]
    for seed in (1, 2):
        batches.append(visits(300, yes=0.5, seed=seed))
        update(copy, batches[-1])
        after = known(copy)
        assert after[before.index].equals(before.sort_index()[before.index])
        before = after
    most_in_any_batch = pd.concat(map(tally, batches), axis=1).max(axis=1)
    assert len(after) == most_in_any_batch.sum() > 950

    update(copy, everything := pd.concat(batches))
    after = known(copy)
    assert len(after) == 1_500
    for source in (batches[0], everything):  # whether or not the source has the late rows by now
        train(source, copy.parent)
        assert (
            load(copy)
            .frame("rows")
            .set_index("row_id")["label"]
            .sort_index()
            .equals(after.rename("label"))
        )
    personas("publish", "--run", copy)
    capsys.readouterr()
    update(copy, everything)
    assert "has all 1,500 of these rows already" in capsys.readouterr().out


def test_a_correction_replaces_one_label_and_a_withdrawal_one_row(copy):
    counts = tally(visits(900, yes=0.4)).unstack(fill_value=0)
    only_no = counts[(counts["yes"] == 0) & (counts["no"] > 1)].index.to_frame(index=False)
    before = load(copy).frame("rows")["label"].value_counts()
    for _ in range(2):
        update(copy, only_no[:3].assign(bought="yes"), "--corrections")
        assert known(copy).value_counts().to_dict() == {
            "no": before["no"] - 3,
            "yes": before["yes"] + 3,
        }
    # No such row says yes, so the second withdraws nothing.
    update(copy, only_no[3:5].assign(bought=["no", "yes"], w=0), "--weight", "w")
    assert (known(copy) == "no").sum() == before["no"] - 4


def test_a_threshold_keeps_its_class_when_the_other_becomes_the_rarer(copy, tmp_path):
    train(visits(900, yes=0.6), tmp_path)
    for model in (1, 2):
        assert set(load(copy, model).predict(visits(20, 0.5), threshold=0)["estimate"]) == {"yes"}
