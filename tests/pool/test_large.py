"""The strong members, as they learn from a stream of all rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from personas.features.blocks import Blocks
from personas.features.categories import Category, find_categories
from personas.pool.built_in import STRONG
from personas.pool.candidates import Candidate
from personas.pool.generated.features import GeneratedFeatures
from personas.pool.generated.formulas import NO_OPERATION, SUBTRACT, Formulas, Units
from personas.pool.labelled import PoolRows
from personas.pool.large.screening import misleading_categories, useful_columns
from personas.pool.large.stream import HELD, RowStream, packed
from personas.pool.problem import Sample
from personas.store import archive
from personas.tasks.losses import loss_named
from personas.tasks.task import Classification, Regression
from support import trips

BLOCKS = Blocks((2, 3), (), {0: 10, 1: 10})
TRIPS = trips(13_000)
TOWNS = [TRIPS[name].factorize()[0] / 10 for name in ("start", "end")]
FEATURES = np.column_stack([*TOWNS, TRIPS["shop"] / 200, TRIPS["load"]]).astype(np.float32)
FARE = TRIPS["fare"].to_numpy()
FOLD = np.where(np.arange(len(FARE)) < 12_000, np.arange(len(FARE)) % 2, HELD)
CATEGORIES = find_categories(FEATURES, FARE, BLOCKS, has_classes=False)
EFFORT = {"mlp": 1, "catboost": 0.03, "gradient_boosting": 0.1}


def stream_of(rows, categories, share_rows=10**6, **options):
    shards = np.array_split(packed(rows.features, rows.label, rows.weight, rows.fold), 7)
    mean = None if rows.weight is None else rows.weight.mean()
    fold_rows = dict(enumerate(np.bincount(rows.fold)))
    return RowStream(lambda: iter(shards), fold_rows, categories, share_rows, mean, **options)


def member(name, stream):
    return Candidate(name, {}, replace(STRONG[name], effort=EFFORT[name])).on(stream)


def fitted(name, task, label=FARE, weight=None, **options):
    """Fit on the train rows, of which only 300 are at hand."""
    rows = PoolRows(FEATURES, label, FOLD, BLOCKS, 0, weight=weight)
    train = stream_of(rows, CATEGORIES, **options).without(HELD)
    return member(name, train).fit(rows[:300], task, rows[12_000:12_500]).model


def miss(model, label=FARE):
    return np.abs(model.predict(FEATURES[12_500:]) - label[12_500:]).mean()


@pytest.mark.parametrize("share_rows", [100, 2_999, 6_000, 10**6])
def test_shares_are_equal_and_hold_each_row_of_their_folds_once(share_rows):
    stream = stream_of(PoolRows(FEATURES, FARE, FOLD, BLOCKS, 0), CATEGORIES, share_rows)
    shares = list(stream.without(0, HELD).shares())
    sizes = [len(each.target) for each in shares]
    assert len(shares) == -(-6_000 // share_rows)
    assert max(sizes) <= min(share_rows, min(sizes) + 1)
    np.testing.assert_array_equal(np.vstack([each.inputs for each in shares]), FEATURES[FOLD == 1])


@pytest.mark.parametrize("name", STRONG)
def test_a_member_learns_what_its_sample_cannot_show_and_repeats(name):
    model = fitted(name, Regression())
    assert miss(model) < 0.25 * FARE.std()
    answers = model.predict(FEATURES[:50])
    np.testing.assert_array_equal(fitted(name, Regression()).predict(FEATURES[:50]), answers)
    np.testing.assert_array_equal(
        archive.loads(archive.dumps(model)).predict(FEATURES[:50]), answers
    )
    assert np.isfinite(model.predict(np.float32([[-1, -1, -1, -1], [1, 1, 7, -3]]))).all()


@pytest.mark.parametrize("name", STRONG)
def test_a_member_learns_a_class_that_its_sample_lacks(name):
    label = np.where(FEATURES[:, 3] > 0.9, 2.0, np.median(FARE) < FARE)
    label[:300] = label[:300].clip(max=1)
    model = fitted(name, Classification(classes=("a", "b", "c")), label)
    chosen = model.predict(FEATURES[12_500:]).argmax(axis=1)
    assert np.mean(chosen == label[12_500:]) > 0.8
    assert np.mean(chosen[label[12_500:] == 2] == 2) > 0.8


@pytest.mark.parametrize("name", STRONG)
def test_a_member_heeds_weights(name):
    is_wrong = (np.arange(len(FARE)) % 3 == 0) & (FOLD != HELD)
    label, weight = FARE + 15 * is_wrong, np.where(is_wrong, 1e-3, 1)
    assert miss(fitted(name, Regression(loss_named("squared")), label, weight)) < 0.3 * FARE.std()


@pytest.mark.parametrize("name", ["catboost", "gradient_boosting"])
def test_boosting_goes_on_through_every_share(name):
    """Only the last of three shares has the high loads."""
    label = 20.0 * (FEATURES[:, 3] > 0.5) * (np.arange(len(FARE)) >= 8_000) + FARE
    assert miss(fitted(name, Regression(), label, share_rows=4_000), label) < 3


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_wide_table_loses_only_columns_that_say_nothing(classes):
    features = np.random.default_rng(0).random((6_000, 40), np.float32)

    def kept(telling):
        label = features[:, telling].sum(axis=1)
        label = pd.qcut(label, classes, labels=False).astype(float) if classes else label
        return useful_columns(Sample(features, label, None), Blocks(tuple(range(40))), classes)

    assert len(few := kept([3, 30, 39])) == (24 if classes else 3)  # a number has no noise here
    assert {3, 30, 39} <= set(few)
    assert kept(list(range(40))) is None


def test_lightgbm_learns_on_generated_features_beside_its_categories():
    label = FARE + 10 * np.sin(25 * (FEATURES[:, 2] - FEATURES[:, 3]))
    difference = Formulas.of([(2, SUBTRACT, 3, NO_OPERATION, 0)])
    generated = GeneratedFeatures(Units.of({}, 4), difference, [])
    models = (
        fitted("gradient_boosting", Regression(), label, generated=each)
        for each in (generated, None)
    )
    ours, plain = (miss(archive.loads(archive.dumps(each)), label) for each in models)
    assert ours < 0.8 * plain


def aircraft(effect, levels=400, count=30_000):
    """Return features and a noisy label, in which each level has its own effect."""
    rng = np.random.default_rng(0)
    level, numbers = rng.integers(levels, size=count), rng.random((count, 2))
    label = np.sin(6 * numbers.sum(axis=1)) + effect * rng.normal(size=levels)[level]
    features = np.column_stack([numbers, level / levels]).astype(np.float32)
    return features, label + rng.normal(size=count)


@pytest.mark.parametrize(
    ("effect", "times", "mislead"), [(0, 1, True), (1, 1, False), (0, 9, False)]
)
def test_trees_leave_a_category_only_if_it_is_thin_and_says_nothing(effect, times, mislead):
    features, label = aircraft(effect)
    rows, categories = Sample(features, label, None), [Category.fit(features, (2,))]
    assert len(misleading_categories(rows, categories, times * len(label), 0)) == mislead


def on_aircraft(name, has_category=True, misleads=False, levels=400):
    """Return the error of a member that has learnt from half of the rows."""
    features, label = aircraft(0, levels)
    rows = PoolRows(features, label, np.arange(len(label)) % 2, Blocks((0, 1), (), {2: levels}), 0)
    found = (Category.fit(features, (2,)),) if has_category else ()
    half = stream_of(rows, found, misleading=found if misleads else ()).without(1)
    model = member(name, half).fit(rows[:2_000], Regression()).model
    return np.abs(model.predict(features[1::2]) - label[1::2]).mean()


@pytest.mark.parametrize("levels", [400, 100])  # a refit has more rows, and may find it not thin
def test_no_fit_of_lightgbm_splits_on_a_category_that_misleads(levels):
    error = partial(on_aircraft, "gradient_boosting", levels=levels)
    assert error(misleads=True) == error(has_category=False) != error()


def test_decay_keeps_the_network_from_learning_the_noise_of_each_level(monkeypatch):
    decayed = on_aircraft("mlp")
    monkeypatch.setattr("personas.pool.large.network_training._DECAY_ROWS", 0)
    assert decayed < 0.98 * on_aircraft("mlp")
