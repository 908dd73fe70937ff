"""Reasons, against Shapley values that are worked out from the served model by brute force."""

import math
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from mlflow import pyfunc

import personas as library
from personas.pool.oblivious import ObliviousTrees
from personas.reasons.attribution import Attribution
from personas.reasons.shapley import ShapleyTables
from personas.store import model_files
from support import customers, personas, refusal, table, two_regimes

SMALL = {
    "pool.algorithms": ["gradient_boosting", "random_forest"],
    "pool.folds": 2,
    "pool.effort": 0.1,
    "train.min_steps": 40,
    "evaluate.rivals": False,
}


def shapley_values(predict, rows, background):
    """Return (rows, columns), from every coalition of columns and every background row."""
    count, values = rows.shape[1], np.zeros(rows.shape)
    own, other = (
        each.reset_index(drop=True)
        for each in (
            rows.loc[rows.index.repeat(len(background))],
            pd.concat([background] * len(rows)),
        )
    )
    for joined in map(np.array, product((False, True), repeat=count)):
        mixed = other.assign(**own.loc[:, joined])
        worth = np.asarray(predict(mixed)).reshape(len(rows), -1).mean(axis=1)
        weights = [1 / (count * math.comb(count - 1, joined.sum() - each)) for each in joined]
        values += np.outer(worth, np.where(joined, 1, -1) * weights)
    return values


def houses(rows, seed=0):
    rng = np.random.default_rng(seed)
    area, age, town = (
        rng.uniform(30, 200, rows).round(1),
        rng.integers(0, 90, rows),
        rng.choice(["Ayr", "Bath", "Cork"], rows),
    )
    price = area * pd.Series(town).map({"Ayr": 2, "Bath": 4, "Cork": 3}) - 2 * age
    frame = pd.DataFrame({"area": area, "age": age, "town": town, "noise": rng.random(rows)})
    return frame.assign(price=price + rng.normal(0, 5, rows))


def effects_of(served, columns):
    return pd.DataFrame([{e["column"]: e["effect"] for e in own} for own in served["reasons"]])[
        columns
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reasons") / "run"
    library.run(houses(1_000), label="price", output=folder, settings=SMALL)
    return folder


def test_the_tables_hold_exact_shapley_values():
    rng = np.random.default_rng(0)
    trees = ObliviousTrees(
        rng.integers(3, size=(5, 4)), rng.random((5, 4)), rng.normal(size=(5, 16, 1)), np.zeros(1)
    )
    rows, background = (pd.DataFrame(rng.random((n, 3)), columns=list("abc")) for n in (6, 40))
    tables = ShapleyTables.of(trees, np.arange(3), background.to_numpy())
    found = tables.values(rows.to_numpy(), np.zeros(6, int))
    assert found == pytest.approx(shapley_values(trees.predict, rows, background), abs=1e-5)


def test_effects_are_the_served_models_shapley_values(folder):
    run, rows, known = library.load(folder), houses(40, 1).drop(columns="price"), houses(1_000)
    served = run.predict(rows, reasons=4)
    found = effects_of(served, rows.columns).to_numpy()
    exact = shapley_values(
        lambda each: run.predict(each)["estimate"], rows, known[rows.columns][:150]
    )
    assert np.abs(found - exact).mean() < 0.12 * np.abs(exact).mean()
    average = served["estimate"] - found.sum(axis=1)
    assert np.ptp(average) < 1e-6
    assert average[0] == pytest.approx(run.predict(known)["estimate"].mean(), rel=0.02)


def test_reasons_quote_the_cells_and_do_not_depend_on_the_batch(folder, tmp_path):
    run, rows = library.load(folder), houses(30, 2).assign(area=123.456789, age=[None, *range(29)])
    whole = run.predict(rows, reasons=9)["reasons"]
    values = {each["column"]: each["value"] for each in whole[0]}
    assert (values["area"], values["age"], values["town"]) == ("123.456789", None, rows["town"][0])
    assert [abs(each["effect"]) for each in whole[3]] == sorted(
        (abs(e["effect"]) for e in whole[3]), reverse=True
    )
    assert run.predict(rows[3:4], reasons=2)["reasons"][3] == whole[3][:2]

    rows.to_parquet(source := tmp_path / "new.parquet")
    personas(
        "select",
        "--run",
        folder,
        "--input",
        source,
        "--output",
        tmp_path / "out",
        "--reasons",
        2,
        "--keep",
        "noise",
    )
    written = table(tmp_path / "out").set_index("noise")["reasons"]
    assert list(written[rows["noise"][3]]) == whole[3][:2]


@pytest.mark.parametrize("flags", [(), ("--with-rows",)])
def test_an_export_gives_reasons_and_quantiles(folder, tmp_path, flags):
    personas(
        "export",
        "--run",
        folder,
        "--output",
        tmp_path / "m",
        "--reasons",
        4,
        "--quantiles",
        "0.9,0.1",
        *flags,
    )
    rows = houses(50, 3).drop(columns="price")
    served = pyfunc.load_model(str(tmp_path / "m")).predict(rows)
    found, own = (
        effects_of(each, rows.columns)
        for each in (served, library.load(folder).predict(rows, reasons=4))
    )
    assert np.ptp(served["estimate"] - found.sum(axis=1)) < 1e-6
    assert (found - own).abs().to_numpy().mean() < (
        1e-6 if flags else 0.15
    ) * own.abs().to_numpy().mean()
    assert list(served["quantiles"][0]) == ["0.9", "0.1"]


def test_explain_leads_with_the_probability_and_its_reasons(tmp_path):
    run = library.run(customers(1_000), label="churned", id="id", output=tmp_path, settings=SMALL)
    applicant = customers(1, 1).assign(age=19, plan="monthly")
    said = run.explain("c1-0", input=applicant)
    chance = run.predict(applicant)["probabilities"][0]["yes"]
    first, *reasons = said.text().splitlines()[:3]
    assert f"The probability of churned = yes is {chance:.1%}" in first
    assert {line.split(" raises it by")[0] for line in reasons} == {
        "- age being 19",
        "- plan being monthly",
    }
    assert min(said.influence["age"], said.influence["plan"]) > said.influence["noise"]
    for_no = run.predict(applicant, reasons=1, positive="no")["reasons"][0][0]
    assert for_no["effect"] == pytest.approx(-said.reasons["effect"][0])


@pytest.mark.parametrize(
    "flags", [("--reasons", 0), ("--quantiles", "0.5,1"), ("--quantiles", "p90")]
)
def test_what_cannot_be_given_is_refused(folder, tmp_path, capsys, flags):
    houses(5).to_csv(source := tmp_path / "new.csv")
    assert flags[0] in refusal(
        capsys, "select", "--run", folder, "--input", source, "--output", tmp_path / "out", *flags
    )


def test_quantiles_are_calibrated_and_never_cross(folder):
    rows, levels = houses(3_000, 4), [0.001, 0.1, 0.5, 0.9, 0.999]
    found = pd.DataFrame(list(library.load(folder).predict(rows, quantiles=levels)["quantiles"]))
    assert (found.diff(axis=1).iloc[:, 1:] >= 0).all().all()
    assert found.gt(rows["price"], axis=0).mean().tolist() == pytest.approx(levels, abs=0.07)


@pytest.mark.exhaustive
def test_the_transformer_gives_what_predict_gives(folder, spark):
    run, rows = library.load(folder), houses(20, 5)
    asked = {"reasons": 2, "quantiles": [0.1, 0.9]}
    expected, frame = run.predict(rows, **asked), spark.createDataFrame(rows)
    for served in (
        run.transformer(**asked).transform(frame),
        run.select(frame, ["noise"], **asked),
    ):
        found = {row["noise"]: row.asDict(recursive=True) for row in served.collect()}
        for name in asked:
            assert [found[each][name] for each in rows["noise"]] == expected[name].tolist()


def test_the_copy_behind_the_reasons_is_made_once_for_all_processes(run, tmp_path, monkeypatch):
    own, rows = shutil.copytree(run, tmp_path / "run"), two_regimes(20, seed=4)
    first = library.load(own).predict(rows, reasons=2)
    [kept] = (own / "work/reasons").glob("*served*")

    def in_a_new_process():
        model_files.load.cache_clear()
        return library.load(own).predict(rows, reasons=2)

    with monkeypatch.context() as patch:
        patch.delattr(Attribution, "fit")
        pd.testing.assert_frame_equal(in_a_new_process(), first)
    kept.write_bytes(kept.read_bytes()[:99])
    pd.testing.assert_frame_equal(in_a_new_process(), first)
