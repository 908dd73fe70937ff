"""Generated features, and the second settings of the strong members that use them."""

from dataclasses import replace

import numpy as np
import pytest

from personas.features.blocks import Blocks
from personas.pool.built_in import STRONG
from personas.pool.candidates import Candidate
from personas.pool.fitting import PoolFitter
from personas.pool.generated.crosses import Cross
from personas.pool.generated.search import Search
from personas.pool.labelled import PoolRows
from personas.pool.large.screening import useful_generated_features
from personas.pool.problem import SECOND, Learnt, Problem, Sample, SecondSetting
from personas.store import archive
from personas.tasks.losses import SquaredError
from personas.tasks.task import Classification, Regression

RNG = np.random.default_rng(0)
ROWS = 2_400
# Three numbers in units of their own, and two categories of twelve levels.
RANGES = {0: (100.0, 900.0), 1: (2.0, 10.0), 2: (-1.0, 1.0)}
BLOCKS = Blocks((0, 1, 2), (), {3: 12, 4: 12}, ranges=RANGES)
LEVELS = RNG.integers(12, size=(ROWS, 2))
FEATURES = np.column_stack([RNG.random((ROWS, 3)), LEVELS / 12]).astype(np.float32)
RATIO = (100 + 800 * FEATURES[:, 0].astype(float)) / (2 + 8 * FEATURES[:, 1])
WAVE, OF_THE_PAIR = np.sin(RATIO / 15), RNG.normal(size=(12, 12))[*LEVELS.T]


def found(label, **options):
    rows = Sample(FEATURES, label, None)
    problem = Problem(rows, None, SquaredError(), 0, 0, BLOCKS.categories, ranges=RANGES)
    return Search(problem, **options).best(4)


def short(name):
    recipe = STRONG[name]
    learner = recipe.learner if name == "mlp" else replace(recipe.learner, most_rounds=120)
    return Candidate(name, {}, replace(recipe, learner=learner))


def test_a_ratio_is_found_and_worked_out_in_the_tables_own_units():
    generated, inputs = found(WAVE, may_use_label=False)
    assert len(generated) <= 4
    assert any(np.allclose(each, RATIO, rtol=1e-5) for each in inputs.T)
    np.testing.assert_array_equal(generated.added_to(FEATURES), inputs)


def test_a_cross_of_two_categories_is_found():
    generated, inputs = found(OF_THE_PAIR)
    assert (3, 4) in [each.positions for each in generated.crosses]
    assert max(np.corrcoef(each, OF_THE_PAIR)[0, 1] for each in inputs.T) > 0.95


def test_a_mean_label_hides_the_rows_own():
    noise, twins = RNG.normal(size=ROWS), (np.arange(ROWS) // 2)[:, None]
    cross, unseen = Cross.of_label(twins, (0,), noise, np.ones(ROWS))
    assert abs(np.corrcoef(unseen, noise)[0, 1]) < 0.08
    assert np.corrcoef(cross.results(twins, None), noise)[0, 1] > 0.6


def test_a_shared_cross_forgets_what_fewer_than_five_rows_have():
    levels = np.repeat([1, 2, 3], [4, 5, 30])[:, None]
    cross = Cross.of_label(levels, (0,), 10.0 * levels[:, 0], np.ones(39))[0]
    asked = np.array([[1], [2], [3], [4]])
    before, after = (each.results(asked, None) for each in (cross, cross.shareable()))
    assert before[0] < 0
    assert after.tolist() == [0, *before[1:3], 0]
    assert len(cross.shareable().keys) == 2


def test_empty_and_far_cells_give_finite_features():
    odd = np.float32([[-1] * 5, [1.6, -0.25, 0.5, 1, 1], [0, 0, 0.5, -1, 0]])
    assert np.isfinite(found(WAVE + OF_THE_PAIR)[0].added_to(odd)).all()


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_catboost_gains_from_them_through_its_folds_and_its_refit(classes):
    task = Classification(classes=tuple("abc"[:classes])) if classes else Regression(SquaredError())
    label = np.digitize(WAVE, [0, 0.7][: classes - 1]).astype(float) if classes else WAVE
    rows = PoolRows(FEATURES, label, np.arange(ROWS) % 2, BLOCKS, 0)
    both, taught, new = short("catboost"), rows[:1_600], rows[1_600:]
    plain = replace(both, recipe=replace(both.recipe, second=None))
    ours, theirs = (
        PoolFitter(task).fit([each], taught, range(2), taught)["catboost"] for each in (both, plain)
    )
    assert ours.parameters[SECOND]["share"] > 0.5
    assert SECOND not in theirs.parameters
    answers = archive.loads(archive.dumps(ours.model)).predict(new.features)
    np.testing.assert_array_equal(ours.model.predict(new.features[:1]), answers[:1])
    losses = [
        task.loss(new.label, each).mean() for each in (answers, theirs.model.predict(new.features))
    ]
    assert losses[0] < 0.7 * losses[1]


def test_a_member_with_the_users_parameters_has_no_second_setting():
    rows = PoolRows(FEATURES, WAVE, np.arange(ROWS) % 2, BLOCKS, 0)
    member = replace(short("catboost"), parameters={"depth": 3})
    assert member.fit(rows[:600], Regression(), rows[600:900]).second is None


@pytest.mark.parametrize(
    ("shares", "kept"), [((0, 0.25), None), ((0.25, 0.75), 0.5), ((1, 0.75), 1)]
)
def test_a_setting_is_refitted_only_if_it_earns_a_share(shares, kept):
    fits = [Learnt(None, 10, SecondSetting(share, 20)) for share in shares]
    parameters = short("catboost").lasting(fits, growth=1).parameters
    assert parameters.get(SECOND) == (kept and {"share": kept, "length": 20})


def test_a_large_table_gets_them_only_where_they_pay():
    def generated(label):
        return useful_generated_features(Sample(FEATURES, label, None), BLOCKS, classes=0)

    assert generated(WAVE)
    assert generated((FEATURES[:, 2] > 0.5) + RNG.normal(0, 0.5, ROWS)) is None
