"""What is served keeps to what the rows can show, also where they are few, wrong or far away."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor

from personas import PersonaClassifier, PersonaRegressor
from personas.config import Settings
from personas.embedding.training_data import InMemory
from personas.features.blocks import Blocks
from personas.features.encoding import Encoding
from personas.ingest.schema import Column
from personas.methods import fitting, method_for
from personas.methods.completing import with_held_rows
from personas.pool import members
from personas.pool.candidates import Candidate
from personas.pool.custom import CustomEstimator
from personas.pool.fitted import Bag
from personas.pool.fitting import PoolFitter
from personas.pool.labelled import PoolRows
from personas.tasks.examples import Validation
from personas.tasks.losses import SquaredError
from personas.tasks.task import Regression
from support import examples

OWN = {"ridge": Ridge(), "tree": DecisionTreeRegressor(max_depth=6)}
TREES = {"deep": DecisionTreeRegressor(), "tree": DecisionTreeRegressor(max_depth=6)}


def houses(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"area": rng.uniform(50, 150, rows), "noise": rng.random(rows)})
    return table, 3 * table["area"] + rng.normal(0, 1, rows)


@pytest.mark.parametrize("slip", [9_999_999_999, 300_000])
def test_a_mistyped_label_is_named_and_harms_nothing(slip):
    (X, y), (new, truth) = houses(600), houses(500, seed=1)
    y[17] = slip
    with pytest.warns(UserWarning, match=f": {slip} in row 17"):
        chosen = PersonaRegressor(OWN, loss="squared").fit(X, y).select(new)
    assert (chosen["estimate"] - truth).abs().mean() < 1
    assert truth.between(chosen["lower"], chosen["upper"]).mean() > 0.83


def test_a_refit_that_strays_from_its_folds_is_replaced_by_them(caplog):
    X, y = houses(500)
    sound = PoolRows((X / 150).to_numpy("f4"), y.to_numpy(), np.arange(500) % 3, Blocks((0, 1)), 0)
    settings = Settings(pool={"algorithms": ["lasso", "catboost"], "effort": 0.05})

    def served(label):
        final = sound.labelled(np.r_[sound.label[:-1], label])
        fitted = PoolFitter(Regression()).fit(
            members.to_fit(settings, {}), sound[:400], [0, 1, 2], final
        )
        return [each.model for each in fitted.values()]

    assert not [model for model in served(sound.label[-1]) if isinstance(model, Bag)]
    for model in served(9_999_999_999):
        assert np.abs(model.predict(sound.features) - sound.label).mean() < 5
    assert "catboost answers differently once refitted" in caplog.text


def test_held_rows_stay_out_of_the_index_if_they_make_it_worse(caplog):
    rng = np.random.default_rng(0)
    features = rng.random((900, 1), np.float32)
    label, task = np.sin(9 * features[:, 0]) + rng.normal(0, 0.1, 900), Regression(SquaredError())
    settings = Settings(loss="squared", train={"min_steps": 20, "anchor": False})
    rows = examples(features, rng.normal(0, 0.1, (900, 2)), label, task)
    train, held = rows[:700], rows[700:]
    data = InMemory(train, Validation(held, held.block % 2 == 1), settings, task.formula)
    measured = fitting.fit(method_for(settings), data).selector

    def indexed(held):
        whole = with_held_rows(measured, held)
        return len(whole.indexed.errors)

    assert indexed(held) == 900
    label[-1] = 1e6
    assert indexed(examples(features, rows.predictions, label, task)[700:]) == 700
    assert "goes without them" in caplog.text


@pytest.mark.parametrize("pool", [OWN, TREES])
def test_the_interval_widens_until_it_covers_a_trend_that_goes_on(pool):
    areas = pd.DataFrame({"area": [100, 170, 500, 5_000], "noise": 0.5})
    chosen = PersonaRegressor(pool).fit(*houses(600)).select(areas)
    assert (3 * areas["area"]).between(chosen["lower"], chosen["upper"]).all()
    widths = chosen["upper"] - chosen["lower"]
    assert widths.is_monotonic_increasing
    assert widths[0] < 8
    if pool is OWN:
        np.testing.assert_allclose(chosen["estimate"], 3 * areas["area"], rtol=0.15)


@pytest.mark.parametrize("rows", [100, 600])
def test_a_positive_label_gets_positive_answers(rows):
    pool = {"ridge": Ridge(), "line": LinearRegression()}
    chosen = PersonaRegressor(pool).fit(*houses(rows)).select(houses(5)[0].assign(area=-50))
    assert (chosen["prediction"] < 0).all()
    assert (chosen[["estimate", "blend", "lower"]].fillna(1) > 0).all(axis=None)


@pytest.mark.parametrize("name", ["lasso", "sgd", "ransac", "own"])
def test_linear_and_users_models_see_real_values_but_no_sentinel(name):
    (X, y), column = houses(600), Column(name="area", slot="area", kind="number")
    encoding = Encoding.fit(pa.table(X), [column], 600)
    rows = PoolRows(
        encoding.transform(pa.table(X)), y.to_numpy(), np.zeros(600), encoding.blocks, 0
    )
    points = {each.algorithm: each for each in members.to_fit(Settings(), {})}
    model = (
        (points | {"own": Candidate("own", {}, CustomEstimator(Ridge()))})[name]
        .fit(rows, Regression())
        .model
    )
    asked = encoding.transform(pa.table({"area": [100, 110, 500, -200, 999_999_999]}))
    at_100, at_110, *beyond = model.predict(asked)
    # The sentinel counts as 200, which is half a range beyond the end.
    np.testing.assert_allclose(beyond, at_100 + (at_110 - at_100) * np.array([40, -30, 10]), 0.01)


def test_a_rare_class_is_covered_even_with_too_few_rows_to_calibrate():
    def payments(rows, seed):
        rng = np.random.default_rng(seed)
        is_fraud = np.arange(rows) % 50 == 0
        return pd.DataFrame(rng.normal(is_fraud[:, None], 1, (rows, 2))), is_fraud

    pool = {"line": LogisticRegression(), "forest": RandomForestClassifier(20, max_depth=3)}
    new, is_fraud = payments(10_000, seed=9)
    sets = PersonaClassifier(pool).fit(*payments(1_200, seed=0)).select(new)["classes"]
    assert np.mean([True in each for each in sets[is_fraud]]) >= 0.9


def test_no_probability_claims_more_than_the_rows_can_show():
    def separable(rows, seed):
        X = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
        return X, X.sum(axis=1) > 0

    pool = {"line": LogisticRegression(C=1e4), "forest": RandomForestClassifier(20)}
    new, truth = separable(20_000, seed=1)
    probabilities = PersonaClassifier(pool).fit(*separable(1_000, seed=0)).predict_proba(new)
    assert 0.4 / 1_000 < probabilities.min() < 2 / 1_000
    assert log_loss(truth, probabilities) < 0.03


def test_columns_go_by_their_names_even_if_those_are_numbers():
    X, y = houses(100)
    model = PersonaRegressor(OWN).fit(X := X.set_axis([2021, 2022], axis=1), y)
    for given in (X[[2022, 2021]], X[[2022, 2021]].rename(columns=str), X.to_numpy()):
        np.testing.assert_array_equal(model.predict(given), model.predict(X))


def test_an_arrow_table_is_a_table():
    X, y = houses(100)
    from_arrow = PersonaRegressor(OWN).fit(pa.table(X), pa.array(y)).predict(pa.table(X))
    np.testing.assert_array_equal(from_arrow, PersonaRegressor(OWN).fit(X, y).predict(X))
