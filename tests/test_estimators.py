"""Selection in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from personas import PersonaClassifier, PersonaRegressor, PersonaSelector, PersonasError
from personas.estimators import timing
from personas.planning.plan import plan
from support import awkward_frame, prompts, two_regimes


def solvers(rows, seed):
    """Costs that are negative, zero and tied, with features that have gaps and text."""
    rng = np.random.default_rng(seed)
    features = pd.DataFrame(
        {"kind": rng.choice(["a", "b"], rows), "size": rng.random(rows), "noise": rng.random(rows)},
        [f"instance {number}" for number in range(rows)],
    )
    best = np.where(
        features["kind"] == "a", "quick", np.where(features["size"] > 0.5, "deep", "wide")
    )
    costs = pd.DataFrame({name: -3.0 * (best == name) for name in ("quick", "deep", "wide")})
    features.loc[features.index[::7], "noise"] = np.nan
    return features, costs.set_axis(features.index), best


FEATURES, COSTS, _ = solvers(300, 0)
NEW, _, BEST = solvers(200, 1)


@pytest.fixture(scope="module")
def selector():
    return PersonaSelector().fit(FEATURES, COSTS)


def test_it_finds_the_best_algorithm(selector):
    picks = selector.predict(NEW)
    assert picks.index.equals(NEW.index)
    assert (picks == BEST).mean() > 0.95
    assert set(selector.rank(NEW).iloc[0]) == set(COSTS)
    assert selector.predict(NEW[:0]).empty


def test_free_text_is_learnt_from():
    train, new = prompts(600), prompts(100, 1)
    costs = pd.DataFrame({name: train["subject"] != name for name in ("sums", "law")})
    picks = PersonaSelector().fit(train[["prompt"]], costs).predict(new)
    assert (picks == new["subject"]).mean() > 0.95


def test_rows_and_columns_align_by_label(selector):
    shuffled = PersonaSelector(maximise=True).fit(FEATURES, -COSTS.sample(frac=1, random_state=0))
    assert shuffled.predict(NEW.iloc[:, ::-1].assign(extra=1)).equals(selector.predict(NEW))


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        (COSTS.reset_index(drop=True), "same row labels"),
        (COSTS.to_numpy(), "must be a DataFrame"),
        (COSTS[["deep"]], "two or more"),
        (COSTS.assign(deep="slow"), "must be numbers"),
    ],
)
def test_bad_costs_are_named(costs, cause):
    with pytest.raises(ValueError, match=cause):
        PersonaSelector().fit(FEATURES, costs)


def test_a_missing_column_is_named(selector):
    with pytest.raises(ValueError, match="lacks 'size'"):
        selector.predict(NEW.drop(columns="size"))


def test_a_missing_run_is_never_a_perfect_one():
    picks = PersonaSelector().fit(FEATURES, COSTS.assign(crashes=np.nan)).predict(NEW)
    assert "crashes" not in set(picks)


@pytest.mark.parametrize("rows", [3, 40])
def test_a_table_that_teaches_nothing_gets_the_best_on_average(rows):
    costs = COSTS[:rows].assign(quick=1, deep=0, wide=1)
    assert set(PersonaSelector().fit(FEATURES[:rows], costs).predict(NEW)) == {"deep"}


def test_the_regressor_beats_each_of_its_pool():
    train, test = (
        two_regimes(1_500, seed).set_index("Loan id").drop(columns="day") for seed in (0, 1)
    )
    for frame in (train, test):
        frame["regime"] = frame["regime"] == "smooth"
    label, truth = train.pop("y"), test.pop("y")
    pool = {"line": LinearRegression(), "tree": DecisionTreeRegressor(max_depth=4)}
    model = PersonaRegressor(pool).fit(train, label[::-1])
    singles = [(each.predict(test) - truth).abs().mean() for each in model.regressors_.values()]
    chosen = model.select(test.iloc[:, ::-1])
    assert (chosen["prediction"] - truth).abs().mean() < 0.9 * min(singles)
    assert 0.8 < truth.between(chosen["lower"], chosen["upper"]).mean() < 0.98


def test_the_regressor_passes_scikit_learns_checks():
    pool = [("line", LinearRegression()), ("tree", DecisionTreeRegressor())]
    outcomes = check_estimator(PersonaRegressor(pool), on_fail=None, on_skip=None)
    assert [each for each in outcomes if each["status"] == "failed"] == []


@pytest.mark.exhaustive
@pytest.mark.lengthy
@pytest.mark.parametrize("kind", [PersonaRegressor, PersonaClassifier])
def test_the_default_pool_passes_them_too(kind):
    outcomes = check_estimator(kind(), on_fail=None, on_skip=None)
    assert [each for each in outcomes if each["status"] == "failed"] == []


@pytest.mark.parametrize("container", [dict, list])
def test_a_grid_search_reaches_the_regressors(container):
    rows = two_regimes(60)
    pool = container({"ridge": Ridge(), "stiff": Ridge(1e9)}.items())
    search = GridSearchCV(PersonaRegressor(pool), {"regressors__ridge__alpha": [1e9, 0.1]}, cv=2)
    search.fit(rows[["x"]], 3 * rows["x"])
    assert search.best_estimator_.regressors_["ridge"].alpha == 0.1
    swapped = PersonaRegressor(pool).set_params(
        regressors__stiff=Ridge(), regressors__stiff__alpha=5
    )
    assert swapped.get_params()["regressors__stiff__alpha"] == 5
    assert dict(pool)["stiff"].alpha == 1e9


@pytest.mark.parametrize("label", [["low", "high"], pd.Series(["low", "high"], dtype="category")])
def test_text_labels_are_refused_by_name(label):
    with pytest.raises(PersonasError, match="y must hold numbers, and holds 'low'"):
        PersonaRegressor().fit(np.eye(2), label)


def test_every_column_of_pandas_is_used_or_named():
    frame = pd.concat([awkward_frame().assign(blob=b"x")] * 4, ignore_index=True)
    with pytest.warns(UserWarning, match="'blob' is left out"):
        model = PersonaRegressor().fit(frame, [0, 1, 2] * 4)
    used = {column.name for column in model.inputs_.encoding.columns}
    assert used == set(frame) - {"nothing", "blob"}
    assert model.predict(frame[:3]) == pytest.approx([0, 1, 2], abs=0.2)


def test_codes_that_arrive_as_numbers_keep_their_meaning():
    features = pd.DataFrame({"code": ["01", "2", "3+"] * 20})
    costs = pd.DataFrame(1 - np.tile(np.eye(3), (20, 1)), columns=["a", "b", "c"])
    selector = PersonaSelector().fit(features, costs)
    for codes in ([1, 2], [1.0, 2.0], ["1.0", "02"]):
        assert selector.predict(pd.DataFrame({"code": codes})).tolist() == ["a", "b"]


def test_a_pickle_names_only_the_public_class(selector):
    pickled = pickle.dumps(selector)
    assert pickled.count(b"personas.") == pickled.count(b"personas.estimators") == 1
    assert pickle.loads(pickled).rank(NEW).equals(selector.rank(NEW))


def test_copies_of_noise_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    noise, fresh = (pd.DataFrame(rng.normal(size=(400, 4)), columns=list("yabc")) for _ in range(2))
    copies = pd.concat([noise] * 3, ignore_index=True).assign(row=range(1_200))
    chosen = (
        PersonaRegressor()
        .fit(copies.drop(columns="y"), copies["y"])
        .select(fresh.drop(columns="y").assign(row=7))
    )
    assert fresh["y"].between(chosen["lower"], chosen["upper"]).mean() > 0.8


def test_the_classifier_beats_its_pool_and_its_sets_cover():
    train, test = (two_regimes(1_200, seed).drop(columns=["Loan id", "day"]) for seed in (0, 1))
    label, truth = (
        pd.cut(each.pop("y"), [-99, -2, 2, 99], labels=list("abc")) for each in (train, test)
    )
    for frame in (train, test):
        frame["regime"] = frame["regime"] == "smooth"
    pool = {"line": LogisticRegression(), "tree": DecisionTreeClassifier(max_depth=3)}
    model = pickle.loads(pickle.dumps(PersonaClassifier(pool).fit(train, label)))
    singles = [log_loss(truth, each.predict_proba(test)) for each in model.classifiers_.values()]
    assert log_loss(truth, model.predict_proba(test)) < 0.6 * min(singles)
    chosen = model.select(test)
    assert chosen["estimate"].tolist() == model.predict(test).tolist()
    assert np.mean([each in own for each, own in zip(truth, chosen["classes"], strict=True)]) > 0.88
    assert 1 == chosen["classes"].map(len).min() <= chosen["classes"].map(len).mean() < 1.1

    chance = model.predict_proba(test)[:, 1]
    model.set_params(payoff={"b": {"b": 9}, "a": {"b": -1}, "c": {"b": -1}})
    assert (model.predict(test) == "b").tolist() == (chance > 0.1).tolist()
    model.set_params(positive="b", threshold=0.99)
    assert (model.select(test)["estimate"] == "b").tolist() == (chance >= 0.99).tolist()


def test_the_classifier_passes_scikit_learns_checks():
    pool = [("line", LogisticRegression()), ("tree", DecisionTreeClassifier())]
    outcomes = check_estimator(PersonaClassifier(pool), on_fail=None, on_skip=None)
    assert [each for each in outcomes if each["status"] == "failed"] == []


def counts(rows, seed):
    """Mostly zeros, at a rate that follows the first column."""
    rng = np.random.default_rng(seed)
    rate = np.exp(1.2 * (features := rng.normal(size=(rows, 3)))[:, 0] - 2.1)
    return features, rng.poisson(rate), rate


@pytest.mark.parametrize("loss", ["poisson", "absolute"])
def test_sparse_counts_get_an_interval_that_counts_can_have(loss):
    (features, label, _), (new, truth, rate) = counts(1_500, 0), counts(2_000, 1)
    pool = {"line": Ridge(), "tree": DecisionTreeRegressor(max_depth=4)}
    chosen = PersonaRegressor(pool, loss=loss).fit(features, label).select(new)
    assert 0 <= chosen["lower"].min() <= chosen["upper"].max() < 2 * label.max()
    assert ((chosen["lower"] <= truth) & (truth <= chosen["upper"])).mean() > 0.8
    if loss == "poisson":
        assert np.corrcoef(chosen["estimate"], rate)[0, 1] > 0.6


@pytest.mark.parametrize(("level", "rows"), [(0.99, 1_500), (0.1, 200)])
def test_a_quantile_covers_its_share(level, rows):
    features = np.random.default_rng(0).normal(size=(rows + 4_000, 3))
    label, pool = features.sum(axis=1), {"line": Ridge(), "tree": DecisionTreeRegressor()}
    model = PersonaRegressor(pool, loss=f"quantile:{level}").fit(features[:rows, 1:], label[:rows])
    new, tolerance = features[rows:, 1:], 3 * np.sqrt(level * (1 - level) / min(rows, 300))
    for predicted in (model.predict(new), *model.select(new)[["blend", "estimate"]].T.to_numpy()):
        assert (label[rows:] <= predicted).mean() == pytest.approx(level, abs=tolerance)


def test_classifiers_see_and_give_the_real_classes():
    noise, label = np.random.default_rng(0).random((300, 2)), np.arange(300) % 2 + 1
    pool = {"weighted": LogisticRegression(class_weight={1: 20}), "plain": LogisticRegression()}
    model = PersonaClassifier(pool).fit(noise, label)
    assert set(model.classifiers_["weighted"].predict(noise)) == {1}
    chosen = model.select(noise)
    assert chosen["estimate"].tolist() == model.predict(noise).tolist()
    assert {*chosen["prediction"], *chosen["probabilities"][0], *chosen["classes"].sum()} == {1, 2}


@pytest.mark.parametrize("rows", [30, 300])
def test_sample_weights_count(rows):
    noise, is_heavy = pd.DataFrame({"x": np.linspace(0, 1, rows)}), np.arange(rows) % 3 == 0
    weight, pool = np.where(is_heavy, 18, 1), {"a": make_pipeline(Ridge()), "b": Ridge(9)}
    model = PersonaRegressor(pool, loss="squared").fit(noise, 10.0 * is_heavy, sample_weight=weight)
    assert model.select(noise)["estimate"].mean() == pytest.approx(9, abs=0.4)
    costs = pd.DataFrame({"heavy": ~is_heavy, "light": is_heavy})
    assert set(PersonaSelector().fit(noise * 0, costs, weight).predict(noise)) == {"heavy"}


@pytest.mark.parametrize(
    ("words", "joint"),
    [
        ("加法 除法 总数 法院 上诉 判决 我们 今天 这个 可以 什么 因为", ""),
        ("บวกเลข หารยาว ผลรวม ศาลแพ่ง อุทธรณ์ คำตัดสิน เรา วันนี้ อันนี้ สามารถ อะไร เพราะ", ""),
        ("किताब कमी दिन कुतुब काम दान हम आज यह सकता क्या और", " "),
    ],
)
def test_text_is_learnt_in_any_script(words, joint):
    rng, words, label = np.random.default_rng(0), words.split(), np.arange(340) % 2
    texts = pd.DataFrame(
        {
            "prompt": joint.join(
                rng.permutation([rng.choice(words[3 * at : 3 * at + 3]), *rng.choice(words[6:], 7)])
            )
        }
        for at in label
    )
    model = PersonaClassifier().fit(texts[:240], label[:240])
    assert model.score(texts[240:], label[240:]) > 0.95
    assert model.predict(texts[:0]).shape == (0,)
    assert model.select(texts[:0]).empty


def test_a_time_limit_is_refused_or_planned_for(monkeypatch):
    rows = two_regimes(600)
    X, y = rows[["regime", "x", "z (m)"]], rows["y"]
    with pytest.raises(PersonasError, match=r"too short .* at least \d+ s"):
        PersonaRegressor(time_limit=0.01).fit(X, y)
    with pytest.raises(PersonasError, match="time_limit is 'soon'"):
        PersonaRegressor(time_limit="soon").fit(X, y)
    monkeypatch.setattr(timing, "plan", lambda settings, work, _: plan(settings, work, 0))
    model = PersonaRegressor(time_limit=900).fit(X, y)
    assert len(model.regressors_) == 2
    assert "900 s left out" in model.verdict_
    assert model.score(X, y) > 0.8
