import numpy as np
import pytest
from scipy.special import softmax

from personas.config_loading import load_settings
from personas.ensemble.decision import Decision
from personas.errors import SettingsError
from personas.tasks.decision_rule import DecisionRule
from personas.tasks.task import Classification
from support import examples

CLASSES = ("leave", "stay", "upgrade")
SAID = np.array([[0.2, 0.7, 0.1], [0.05, 0.45, 0.5], [0.6, 0.3, 0.1]])


def test_a_payoff_takes_the_best_decision_and_of_equal_ones_the_likeliest():
    rule = DecisionRule().but(CLASSES, payoff={"LEAVE": {"leave": 9}, "stay": {"leave": -2}})
    assert rule.choose(SAID).tolist() == [0, 2, 0]
    assert rule.expected(SAID) == pytest.approx([0.4, 0, 4.8])
    assert rule.earned(SAID, np.array([1, 0, 0])).tolist() == [-2, 0, 9]


@pytest.mark.parametrize(("threshold", "chosen"), [(0.2, [0, 2, 0]), (0.7, [1, 2, 1])])
def test_below_a_threshold_the_likeliest_of_the_others_wins(threshold, chosen):
    assert DecisionRule().but(CLASSES, "leave", threshold=threshold).choose(SAID).tolist() == chosen


def test_the_rarer_of_two_classes_is_the_positive_one():
    shares = ([0.1, 0.9], [0.9, 0.1], [0.2, 0.3, 0.5])
    assert [Decision(constant=np.array([each])).rule.positive for each in shares] == [0, 1, None]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"payoff": {"leave": {"go": 1}}}, "names 'go', which is not a class; they are 'leave'"),
        ({"payoff": {"leave": {"stay": 1, "Stay": 2}}}, "twice"),
        ({"payoff": {"leave": 3}}, "by true class and then by chosen class"),
        ({"positive": "gone"}, "--positive names 'gone'"),
        ({"threshold": 0.3}, "needs --positive"),
        ({"threshold": 30, "positive": "stay"}, "from 0 to 1"),
    ],
)
def test_what_makes_no_sense_is_refused(asked, cause):
    with pytest.raises(SettingsError, match=cause):
        DecisionRule().but(CLASSES, **asked)


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("select: {positive: no, payoff: {no: {007: 1e1}}}", []),
        ("", ["select.positive=no", "select.payoff={no: {007: 10}}"]),
        ("", ["select.positive=no", "select.payoff.no.007=10"]),
    ],
)
def test_classes_in_yaml_stay_as_they_are_written(text, overrides):
    select = load_settings(text, overrides).select
    assert (select.positive, select.payoff) == ("no", {"no": {"007": 10}})


def test_each_class_is_in_its_set_as_often_as_asked_and_no_set_is_empty():
    rng, task = np.random.default_rng(0), Classification(classes=tuple("abcde"))
    said = softmax(rng.normal([4, 1, 0, -3, -3], 1, (101_500, 5)), axis=1)
    label = (said.cumsum(axis=1) < rng.random((len(said), 1))).sum(axis=1)
    held = examples(said, said[:, None], label.astype(float), task)[:1_500]
    least = task.least_probability(said[:1_500], held, 0.9)
    inside = Decision(least_probability=least, fills_empty_sets=True).in_set(said)
    covered = np.bincount(label, inside[np.arange(len(said)), label]) / np.bincount(label)
    assert least[3] == least[4]  # too rare to calibrate alone
    assert covered[:3] == pytest.approx(0.9, abs=0.06)
    assert covered[3:].mean() > 0.6
    assert inside.any(axis=1).all()
    assert task.sets(SAID, np.array([[1, 0, 1]] * 3, bool))[:2] == [["a", "c"], ["c", "a"]]
