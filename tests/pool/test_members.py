"""One contract for all eight regressors, and one for all eight classifiers."""

from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from lightgbm.callback import CallbackEnv
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from personas import gpu
from personas.config_loading import load_settings
from personas.features.blocks import Blocks
from personas.features.encoding import Feature
from personas.ingest.schema import Column
from personas.pool.boosted import Plateau
from personas.pool.built_in import CLASSIFIERS, REGRESSORS
from personas.pool.candidates import Candidate, grid_points
from personas.pool.classic import Classic
from personas.pool.fitting import PoolFitter, worth_another_fold
from personas.pool.labelled import PoolRows
from personas.pool.pool import Pool
from personas.pool.preparation import Preparation, Scaling
from personas.pool.teaching import ask
from personas.store import archive
from personas.tasks.losses import loss_named
from personas.tasks.task import Classification, Regression
from support import ROOT

GRIDS = load_settings((ROOT / "conf/quick.yaml").read_text()).pool.grids
ODD = np.array([[-1, -1, -1], [1.5, 1, -0.5], [0.5, 0.25, 0.5]], np.float32)


def rows(count):
    rng = np.random.default_rng(0)
    x, level = rng.random(count), rng.integers(4, size=count)
    label = 1e6 + 1e4 * (x + np.array([0, 2, -1, 1])[level])
    features = np.column_stack([x, level / 4, np.where(x < 0.1, -1, rng.random(count))])
    return PoolRows(
        features.astype(np.float32), label, np.arange(count) % 3, Blocks((0, 2), (), {1: 4}), seed=0
    )


def candidate(name, recipes=REGRESSORS):
    return grid_points(name, GRIDS.get(name, {}), recipes[name])[-1]


def check_the_contract(point, pool_rows, task, rtol=1e-12):
    model = point.fit(pool_rows, task).model
    predicted = model.predict(ODD)
    assert np.isfinite(predicted).all()
    np.testing.assert_array_equal(point.fit(pool_rows, task).model.predict(ODD), predicted)
    np.testing.assert_allclose(model.predict(ODD[2:]), predicted[2:], rtol=rtol)
    stored = archive.dumps(model)
    assert b"personas." not in stored
    assert not [name for name in ZipFile(BytesIO(stored)).namelist() if name.endswith(".pkl")]
    np.testing.assert_array_equal(archive.loads(stored).predict(ODD), predicted)
    assert np.isfinite(point.trial(pool_rows[:12], pool_rows[12:18], task).loss)
    return predicted


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor(name):
    pool_rows = rows(900)
    assert candidate(name).trial(pool_rows[:600], pool_rows[600:], Regression()).r2 > 0.9
    check_the_contract(candidate(name), pool_rows, Regression())


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor_aims_at_the_quantile(name):
    task, noisy = Regression(loss_named("quantile:0.9")), rows(1_500)
    noisy = replace(noisy, label=noisy.label + np.random.default_rng(1).normal(0, 1e4, 1_500))
    fits = PoolFitter(task)
    fitted = fits.cross_fit([candidate(name)], noisy[:1_000], range(3))
    predicted = fits.refit(fitted, noisy[:1_000], noisy[:1_000])[name].predict(
        noisy.features[1_000:]
    )
    assert (noisy.label[1_000:] < predicted).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("met", [2, 3])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_with_a_class_that_it_never_meets(name, met):
    point = candidate(name, CLASSIFIERS)
    task = Classification(classes=tuple("abcd"))
    numbers = rows(900)
    pool_rows = replace(
        numbers, label=1 + np.floor(numbers.features[:, 0] * met), weight=np.ones(900)
    )
    assert point.trial(pool_rows[:600], pool_rows[600:], task).loss < 0.7 * np.log(met)
    probabilities = check_the_contract(point, pool_rows, task, rtol=1e-9)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert 0 < probabilities[:, 0].max() < 0.01


def test_in_time_a_trial_is_fitted_only_on_earlier_rows():
    dated = replace(rows(9), period=rows(9).fold * 7)
    assert [(set(dated.fold[a]), set(dated.fold[b])) for a, b in dated.trials(3)] == [
        ({0}, {1}),
        ({0, 1}, {2}),
    ]


def test_shared_preprocessing_runs_once_and_changes_no_prediction(monkeypatch):
    pool_rows = rows(300)
    models = {name: candidate(name).fit(pool_rows, Regression()).model for name in REGRESSORS}
    models["other rows"] = candidate("lasso").fit(pool_rows[:200], Regression()).model
    pool = Pool({name: archive.loads(archive.dumps(model)) for name, model in models.items()})
    alone = np.column_stack([model.predict(pool_rows.features) for model in models.values()])

    calls, transform = [], Preparation.transform
    monkeypatch.setattr(
        Preparation, "transform", lambda *given: calls.append(1) or transform(*given)
    )
    np.testing.assert_array_equal(pool.predict(pool_rows.features, pd.DataFrame()), alone)
    assert len(calls) == 4  # for each of the three views, and for the one of other rows


def test_level_means_hide_a_rows_own_label():
    label = np.random.default_rng(0).normal(size=600)
    features = (np.arange(600) // 2 / 300)[:, None]
    means = Preparation.fit(features, label, {0: 300}, scales=False)[1][:, 1]
    assert abs(np.corrcoef(means, label)[0, 1]) < 0.15


def test_only_the_chosen_regressor_sees_a_row_and_nan_passes_it_on():
    class Spy:
        def __init__(self, fails_on):
            self.seen, self.fails_on = [], fails_on

        def predict(self, features):
            self.seen += features[:, 0].tolist()
            return np.where(features[:, 0] == self.fails_on, np.nan, features[:, 0] * 10)

    pool = Pool({"a": Spy(None), "b": Spy(3), "c": Spy(None)})
    ranking, features = np.array([[1, 0, 2], [0, 1, 2], [1, 2, 0]]), np.array([[1.0], [2], [3]])
    choice, predicted = pool.first_answer(ranking, features, pd.DataFrame(index=range(3)), None)
    assert (choice.tolist(), predicted.tolist()) == ([1, 0, 2], [10, 20, 30])
    assert [model.seen for model in pool.models.values()] == [[2], [1, 3], [3]]


def test_halving_drops_only_the_hopeless_points_of_each_algorithm():
    grid = [Candidate(name, {}, None) for name in "aaaabbc"]
    losses = dict(enumerate([4, 1, 3, 2, 10, 10.2, 99]))
    assert worth_another_fold(grid, losses) == [1, 3, 4, 5, 6]


def test_the_prepared_inputs_are_those_of_the_fitted_transformers():
    rng = np.random.default_rng(0)
    features = np.column_stack(
        [rng.random(400), rng.geometric(0.3, 400), rng.integers(3, size=400)]
    )
    features[::7, 0] = -1
    known, new = features[:300], features[300:] + np.array([0, 0, 1])
    numbers = make_pipeline(SimpleImputer(missing_values=-1, add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist", min_frequency=10, sparse_output=False
    )
    theirs = [numbers.fit(known).transform(new), one_hot.fit(known[:, 1:]).transform(new[:, 1:])]
    np.testing.assert_array_equal(Scaling.fit(known, [1, 2]).transform(new), np.hstack(theirs))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_arrays_answer_as_scikit_learn_does(classes):
    inputs = np.random.default_rng(0).normal(size=(300, 3))
    label = inputs[:, 0] + np.square(inputs[:, 1])
    label, method = (label.round() % classes, "predict_proba") if classes else (label, "predict")
    learners = [each.learner for each in (CLASSIFIERS if classes else REGRESSORS).values()]
    classic = [each for each in learners if isinstance(each, Classic)]
    assert len(classic) == 5
    for learner in classic:
        theirs = learner.make(0).fit(inputs[:200], label[:200])
        ours = learner.freeze(theirs)
        answers = ask(ours, method if hasattr(ours, method) else "predict", inputs[200:])
        np.testing.assert_allclose(answers.squeeze(), ask(theirs, method, inputs[200:]), atol=1e-6)


@pytest.mark.parametrize("name", ["catboost", "gradient_boosting", "mlp"])
def test_a_strong_member_stops_early_on_noise_and_its_refit_lasts_as_long(name):
    noise = replace(rows(300), label=np.random.default_rng(1).normal(size=300))
    [point] = grid_points(name, {}, REGRESSORS[name])
    fitted = PoolFitter(Regression()).cross_fit([point], noise, range(3))[name]
    assert abs(fitted.figures.r2) < 0.1
    [length] = fitted.for_refit(300).parameters.values()
    stopped = np.mean([each.length for each in fitted.stops])
    assert stopped <= length <= 1.4 * stopped + 1 < 300


def test_lightgbm_finds_the_weighted_median_of_a_skewed_label():
    rng, point = np.random.default_rng(1), Candidate("trees", {}, REGRESSORS["gradient_boosting"])
    skewed = replace(rows(4_000), label=rng.choice([0.0, 10], 4_000, p=[0.8, 0.2]))
    for weight, median in (None, 0), (1 + 2 * skewed.label, 10):
        own = replace(skewed, weight=weight)
        model = point.fit(own[:3_000], Regression(), own[3_000:]).model
        assert abs(np.median(model.predict(own.features[3_000:])) - median) < 1


@pytest.mark.parametrize("outlier_row", [0, 1_499])
def test_one_outlying_label_does_not_spoil_lightgbm(outlier_row):
    sound, point = rows(2_000), Candidate("trees", {}, REGRESSORS["gradient_boosting"])
    spoilt = replace(sound, label=np.where(np.arange(2_000) == outlier_row, 1e10, sound.label))
    model = point.fit(spoilt[:1_200], Regression(), spoilt[1_200:1_500]).model
    missed = np.abs(model.predict(sound.features[1_500:]) - sound.label[1_500:])
    assert missed.mean() < 0.03 * sound.label.std()


def test_lightgbm_stops_where_its_rounds_hardly_help():
    def length(losses):
        stop = Plateau(patience=100)
        rounds = (
            CallbackEnv(None, {}, at, 0, len(losses), [("held", "l1", loss, False)])
            for at, loss in enumerate(losses)
        )
        with pytest.raises(lightgbm.EarlyStopException) as stopped:
            list(map(stop, rounds))
        return stopped.value.best_iteration + 1

    assert length(0.999 ** np.arange(500)) == 500
    assert length(np.r_[9, 0.999999 ** np.arange(499)]) == 102
    assert length(np.abs(np.arange(500) - 49) + 1) == 50


def test_catboost_recalls_a_level_that_the_encoding_has_not_kept():
    rng, column = np.random.default_rng(0), Column(name="id", kind="category", slot="c0")
    feature = Feature(column=column, high=3, levels=("a", "b", "c"), has_long_tail=True)
    level = rng.integers(400, size=2_400)
    coded = feature.encode(pa.chunked_array([[f"id {each}" for each in level]]))
    features, label = coded[:, None].astype(np.float32), rng.normal(size=400)[level]
    own = PoolRows(features, label, level * 0, Blocks(categories={0: 3}), seed=0)
    point = Candidate("catboost", {"iterations": 60}, REGRESSORS["catboost"])
    assert point.trial(own[:2_000], own[2_000:], Regression()).r2 > 0.4


def test_only_a_grid_with_several_points_is_searched():
    grid = grid_points("lasso", {"alpha": [5, 0.001, -1]}, REGRESSORS["lasso"])
    grid += grid_points("sgd", {"alpha": [-1]}, REGRESSORS["sgd"])
    best = (fits := PoolFitter(Regression())).search(grid, rows(300), folds=3)
    assert [each.parameters["alpha"] for each in best] == [0.001, -1]
    assert list(fits.failures) == ["lasso"]


@pytest.mark.parametrize(("enough", "judging"), [(100, [0]), (101, [0, 1]), (1_000, [0, 1, 2])])
def test_folds_stop_judging_once_enough_rows_have(enough, judging):
    pool = rows(300)
    trials = pool.trials(3, enough)
    assert [set(pool.fold[held]) for _, held in trials] == [{fold} for fold in judging]
    assert all((taught ^ held).all() for taught, held in trials)


@pytest.mark.parametrize("name", ["catboost", "gradient_boosting", "mlp"])
def test_a_small_effort_bounds_a_members_length_and_it_still_learns(name):
    pool_rows, point = rows(900), Candidate(name, {}, replace(REGRESSORS[name], effort=0.02))
    learnt = point.fit(pool_rows[:600], Regression(), pool_rows[600:])
    assert learnt.length <= 0.02 * (6_000 if name == "mlp" else 2_000)
    assert point.trial(pool_rows[:600], pool_rows[600:], Regression()).r2 > 0.9


@pytest.mark.parametrize("name", ["catboost", "mlp"])
@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_a_member_learns_on_a_lent_gpu_or_else_on_the_cpu(name, is_real, monkeypatch, caplog):
    if is_real != torch.cuda.is_available():
        pytest.skip(f"needs a machine {'with' if is_real else 'without'} a GPU")
    monkeypatch.setattr(gpu, "fault", lambda library: None)
    gpu._warn_once.cache_clear()
    with gpu.lending(0):
        assert candidate(name).trial(rows(900)[:600], rows(900)[600:], Regression()).r2 > 0.9
    assert caplog.text.count("works on the CPU") == (not is_real)


def test_a_pool_with_rows_of_its_own_learns_from_all_of_them_in_one_fit():
    own, held = rows(900)[:600], rows(900)[600:]
    [member] = PoolFitter(Regression()).fit_once([candidate("lasso")], own, held).values()
    plain = candidate("lasso").fit(own, Regression()).model
    assert np.ptp(member.model.predict(ODD) - plain.predict(ODD)) < 1e-6  # but for its correction
    assert member.figures.mae == pytest.approx(np.abs(member.predictions - held.label).mean())
