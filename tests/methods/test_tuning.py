from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from personas import caps
from personas.base_models.numbers import NumberBaseModel
from personas.config_loading import load_settings
from personas.embedding.encoder import Encoder
from personas.embedding.training_data import InMemory
from personas.ensemble.baselines import Average
from personas.ensemble.decision import choose, contradicting
from personas.ensemble.tuned_boosting import Refitted
from personas.methods import method_for
from personas.methods.fitting import fit, fit_selector
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.space import EncoderInputs, Space
from personas.segments.clusters import find_personas
from personas.tasks.examples import SingleBest, Validation
from personas.tasks.losses import AbsoluteError
from personas.tasks.significance import is_real
from personas.tasks.totals import Totals
from support import examples, planted_experts


def tuned(name, rows, held, costs=0, baselines=None, test=None, **select):
    """A selector whose encoder passes the first input through."""
    settings = load_settings(
        flags={"method": name, "select": select | {"cost_weight": int(np.any(costs))}}
    )
    method, position = method_for(settings), np.arange(len(held))
    inputs = EncoderInputs(method.task.single_best(rows), method.sees_predictions)
    width = inputs.of(rows.features, rows.predictions).shape[1]
    space = Space(method.task, inputs, Encoder([np.eye(1, width)], [np.zeros(1)]), None, np.eye(4))
    data = InMemory(rows, Validation(held, position % 2 == 1), settings, "riip_mpre")
    embeddings, *indexed = space.entries(rows)
    fitted = fit_selector(
        method, data, space, embeddings, IndexedRows(*indexed), costs, (), baselines
    )
    return fitted.tested_on(test, baselines)[0] if test else fitted.selector


def without_pattern(rows):
    noise = np.random.default_rng(len(rows)).normal(size=len(rows))
    return examples(rows.features, np.tile([0.0, 0.1, -0.1], (len(rows), 1)), noise)


@pytest.mark.parametrize("method", ["route", "informed"])
def test_noise_gives_no_pick_and_one_persona(method):
    rows, new = without_pattern(planted_experts(4_000)), without_pattern(planted_experts(2_000, 1))
    selector = tuned(method, rows, new)
    assert selector.policy.pick is None
    if method == "informed":
        assert selector.policy.neighbour_share < 0.1
    else:
        assert selector.decision.serves in ("single_best", "constant")
    assert (
        len(
            find_personas(
                selector, rows, new, [0, 1, 2, 3], np.ones(rows.errors.shape[1], bool), 0
            ).best
        )
        == 1
    )
    assert set(selector.decide(new.features, new.predictions).ranking[:, 0]) == {0}


def test_the_published_method_has_no_safety_net():
    rows, new = without_pattern(planted_experts(4_000)), without_pattern(planted_experts(2_000, 1))
    assert tuned("paper", rows, new).policy.pick.rule == "vote"


def test_a_costly_algorithm_is_dropped_only_when_cost_counts():
    rows, new = planted_experts(2_000), planted_experts(500, 1)
    for penalties, used in [((0, 0, 0), {0, 1, 2}), ((0, 0, 5), {0, 1})]:
        assert (
            set(tuned("route", rows, new, penalties).decide(new.features, None).ranking[:, 0])
            == used
        )


def test_calibration_mends_an_interval_that_is_too_narrow():
    rows = without_pattern(planted_experts(4_000))
    held, test = (without_pattern(planted_experts(count, 1)) for count in (3_000, 5_000))
    selector = tuned("informed", rows, replace(held, label=2 * held.label))
    decided = selector.decide(test.features, test.predictions)
    covered = (decided.lower <= 2 * test.label) & (2 * test.label <= decided.upper)
    assert covered.mean() == pytest.approx(0.9, abs=0.02)


def in_blocks(block):
    return replace(planted_experts(len(block)), block=block)


def test_a_baseline_that_wins_is_served_unless_the_user_says_otherwise(monkeypatch):
    rows, new = (planted_experts(count, count) for count in (900, 600))
    rows, new = (
        examples(
            each.features,
            each.label[:, None] + np.outer(each.errors[:, 0], [1, -1]) * each.residuals[:, [1]],
            each.label,
        )
        for each in (rows, new)
    )
    monkeypatch.setattr(caps, "BASELINE_TASK_ROWS", 70)
    baselines = {"average": Average()}
    decision = tuned("informed", rows, new, baselines=baselines).decision
    assert (decision.serves, decision.baseline) == ("average", Average())
    assert (
        tuned("informed", rows, new, baselines=baselines, serve="single").decision.baseline is None
    )
    assert "average" not in tuned("route", rows, new, baselines=baselines).decision.losses


def test_prices_count_in_the_decision():
    rows, new = planted_experts(2_000), planted_experts(500, 1)
    assert tuned("route", rows, new).decision.serves == "personas"
    assert tuned("route", rows, new, (0, 3, 3)).decision.serves == "single_best"


def test_the_best_of_many_idle_baselines_is_seldom_served():
    rows, rng = in_blocks(np.arange(200)), np.random.default_rng(0)
    names = ["single_best", *"abcdefghijkl"]
    trials = ({name: rng.normal(size=200) for name in names} for _ in range(200))
    assert np.mean([choose(each, rows, 0.9) != "single_best" for each in trials]) < 0.12


def test_a_coverage_that_cannot_be_promised_is_named(caplog):
    tuned("informed", planted_experts(900), planted_experts(200, 1), coverage=0.999)
    assert "100 calibration rows can promise only 0.9901" in caplog.text
    assert "It needs 999" in caplog.text


def test_a_gain_from_one_block_is_not_real():
    gains = np.repeat([1.0, 0, 0, 0], 100)
    assert is_real(gains, in_blocks(np.arange(400)), 0.9)
    assert not is_real(gains, in_blocks(np.arange(400) // 100), 0.9)


def test_two_periods_must_agree_closely():
    period = in_blocks(np.arange(200) // 100)
    assert is_real(np.repeat([1.0, 0.8], 100), period, 0.9)
    assert not is_real(np.repeat([1.0, 0.3], 100), period, 0.9)


def test_a_base_model_never_sees_the_label_of_the_row_it_estimates():
    rows = without_pattern(planted_experts(900))
    base_model = NumberBaseModel.fit(rows, SingleBest(0, 1), AbsoluteError(), rounds=30, seed=0)
    base_model = replace(base_model, second_weight=0.5)

    def agreement(fold):
        return np.corrcoef(base_model.expect(rows.features, None, fold)[:, 0], rows.label)[0, 1]

    assert agreement(rows.fold) < 0.15 < 0.3 < agreement(None)


def test_a_baseline_is_not_served_over_a_pick_that_does_better():
    rows, swing = in_blocks(np.arange(200)), np.tile([-9.0, 9], 100)
    losses = {"single_best": np.full(200, 10.0), "personas": 9.5 + swing}
    assert choose(losses, rows, 0.9) == "single_best"
    assert choose(losses | {"average": np.full(200, 9.7)}, rows, 0.9) == "personas"
    assert choose(losses | {"average": np.full(200, 9.3)}, rows, 0.9) == "average"


def test_a_blend_is_served_unless_something_beats_it_beyond_the_noise():
    rows, swing = in_blocks(np.arange(200)), np.tile([-3.0, 3], 100)
    blend = {"blend": np.full(200, 10.0)}
    assert choose(blend | {"single_best": 9.9 + swing}, rows, 0.9) == "blend"
    assert choose(blend | {"single_best": 9.0 + swing}, rows, 0.9) == "single_best"


def test_test_rows_overrule_only_beyond_the_noise_and_with_enough_blocks():
    def overruling(level, blocks):
        losses = {"blend": np.full(200, 10.0), "single_best": level + np.tile([-3.0, 3], 100)}
        return contradicting("blend", losses, Totals.of_rows(losses, in_blocks(blocks)))

    assert overruling(9.0, np.arange(200)) == "single_best"
    assert overruling(9.7, np.arange(200)) is None
    assert overruling(9.0, np.arange(200) // 50) is None


@pytest.mark.parametrize("seed", range(3))
def test_a_choice_is_overruled_exactly_when_its_reported_interval_says_that_it_lost(seed):
    rng, rows, outcomes = np.random.default_rng(seed), in_blocks(np.arange(200)), set()
    single, noise = rng.lognormal(size=200), rng.normal(0, 0.3, size=200)
    rivals = {f"rival {n}": single * 1.5 for n in range(6)}  # their number must not raise the bar
    for shift in np.linspace(-0.05, 0.15, 41):
        losses = {"blend": single + noise + shift, "single_best": single} | rivals
        totals = Totals.of_rows(losses, rows)
        gap = totals.losses["blend"] - totals.losses["single_best"]
        has_lost = totals.lead("blend", "single_best").high < 0
        assert has_lost == (gap.mean() > totals.doubt(gap))
        assert contradicting("blend", losses, totals) == ("single_best" if has_lost else None)
        outcomes.add(has_lost)
    assert outcomes == {True, False}


def test_what_the_test_rows_contradict_is_not_served():
    rows, held, test = (planted_experts(900, seed) for seed in range(3))
    assert tuned("route", rows, held, test=test).decision.serves == "personas"
    turned = examples((test.features + 1 / 3) % 1, test.predictions, test.label)
    decision = tuned("route", rows, held, test=turned).decision
    assert decision.overruled == "personas" != decision.serves


def test_forward_in_time_the_blend_follows_its_forecasters_to_a_new_level():
    method = method_for(load_settings("{data: {time: day}, train: {min_steps: 80}}"))

    def days(seed, rise=0):
        rng = np.random.default_rng(seed)
        series, day = rng.integers(8, size=1_200), np.arange(1_200) // 30
        label = 10.0 * series + rise
        forecasts = label[:, None] + rng.normal(size=(1_200, 2))
        features = (series[:, None] / 8).astype(np.float32)
        return method.task.examples(features, forecasts, label, fold=day % 3, block=day)

    held, later = days(1), days(2, rise=20)
    data = InMemory(days(0), Validation(held, held.block % 2 == 1), method.settings, "regret")
    blend = fit(method, data).selector.decide(later.features, later.predictions).blend
    assert np.abs(blend - later.label).mean() < 2


@pytest.mark.parametrize(
    ("time", "stays_ahead", "serves"),
    [("day", False, "blend"), ("day", True, "tuned_boosting"), (None, False, "tuned_boosting")],
)
def test_forward_in_time_a_baseline_must_keep_its_lead_on_the_test_rows(time, stays_ahead, serves):
    settings = load_settings(flags={"data.time": time, "train.min_steps": 8, "train.anchor": False})
    method = method_for(settings)

    def days(seed, baseline_noise):
        """The baseline answers with the one feature, and both forecasters miss by about 1."""
        rng, day = np.random.default_rng(seed), np.arange(1_200) // 30
        label, misses = rng.normal(size=1_200), rng.normal(size=1_200)
        forecasts = (label + misses)[:, None].repeat(2, axis=1)
        features = np.float32(label + baseline_noise * misses)[:, None]
        return method.task.examples(features, forecasts, label, fold=day % 3, block=day)

    baselines = {"tuned_boosting": Refitted(SimpleNamespace(predict=lambda rows: rows[:, 0]))}
    held = days(1, 0.3)
    data = InMemory(days(0, 1), Validation(held, held.block % 2 == 1), settings, "regret")
    fitted = fit(method, data, baselines=baselines)
    later = days(2, 0.3 if stays_ahead else 1)
    selector = fitted.tested_on(later, baselines)[0] if time else fitted.selector
    assert fitted.selector.decision.serves == ("blend" if time else "tuned_boosting")
    assert selector.decision.serves == serves
