"""Fit a strong member in a second way too, and mix the two as far as held rows support that.

The pool still shows one algorithm. A second setting that earns no share is neither refitted nor
served, and a member whose parameters the user has set gets none.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from personas.pool.boosted import CatBoost
from personas.pool.generated.features import OnGeneratedFeatures
from personas.pool.generated.search import Search
from personas.pool.network import SMALL_ROWS, NeuralNetwork
from personas.pool.problem import SECOND, Learner, Learnt, Problem, SecondSetting
from personas.pool.teaching import ask
from personas.tasks.losses import LogLoss

# It takes the member's own learner, and the rounds or steps if those are fixed. Where it has
# nothing to add, it gives None.
Learn = Callable[[Any, int | None, Problem], Learnt | None]

_GENERATED = 48  # features that are kept
_SHARES = np.linspace(0, 1, 5)
_FEWEST_ROWS = 300  # with fewer, the held rows could not tell the two apart
LEAST_EFFORT = 0.5  # a plan that has to cut the rounds has no time for a second fit


@dataclass(frozen=True)
class Mixture:
    first: Any
    second: Any
    share: float  # of the second

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self._mixed("predict", inputs)

    def predict_proba(self, inputs: np.ndarray) -> np.ndarray:
        return self._mixed("predict_proba", inputs)

    def _mixed(self, method: str, inputs: np.ndarray) -> np.ndarray:
        first, second = (ask(each, method, inputs) for each in (self.first, self.second))
        return np.asarray(first + self.share * (second - first))


def learn_both(
    first: Learner, second: Learn, parameters: dict[str, Any], problem: Problem
) -> Learnt:
    """Fit a member in both of its settings. The held rows find the second's share and length."""
    if SECOND in parameters:
        return _refitted(first, second, parameters, problem)
    usual = first.learn(parameters, problem)
    is_worth_trying = problem.rows >= _FEWEST_ROWS and problem.effort > LEAST_EFFORT
    if parameters or not (problem.held and is_worth_trying):
        return usual
    if not (other := second(first, None, problem)):
        return usual
    share = _best_share(usual.model, other.model, problem)
    model = _mixed(lambda: usual.model, other.model, share)
    return Learnt(model, usual.length, SecondSetting(share, other.length or 1))


def _refitted(
    first: Learner, second: Learn, parameters: dict[str, Any], problem: Problem
) -> Learnt:
    """Fit both with the share and the lengths that the folds have found."""
    own = {key: value for key, value in parameters.items() if key != SECOND}
    share, length = SecondSetting(**parameters[SECOND])
    if not (other := second(first, length, problem)):
        return first.learn(own, problem)
    return Learnt(_mixed(lambda: first.learn(own, problem).model, other.model, share))


def _mixed(first: Callable[[], Any], second: Any, share: float) -> Any:
    """Leave out a model that has no share. The first is not even fitted then."""
    if share == 1:
        return second
    return Mixture(first(), second, share) if share else first()


def _best_share(first: Any, second: Any, problem: Problem) -> float:
    assert problem.held
    inputs, target, weight = problem.held
    method, loss = ("predict_proba", LogLoss()) if problem.classes else ("predict", problem.loss)
    one, other = (ask(each, method, inputs) for each in (first, second))
    losses = [np.average(loss(target, one + at * (other - one)), weights=weight) for at in _SHARES]
    return float(_SHARES[np.argmin(losses)])


def catboost_on_generated_features(
    learner: CatBoost, rounds: int | None, problem: Problem
) -> Learnt | None:
    """Fit CatBoost with generated features, or return None if the search finds none.

    The mean labels stand in for CatBoost's own statistics, which take longer.
    """
    generated, inputs = Search(problem).best(_GENERATED)
    if not generated:
        return None
    held = problem.held and problem.held._replace(inputs=generated.added_to(problem.held.inputs))
    posed = replace(problem, train=problem.train._replace(inputs=inputs), held=held, categories={})
    learnt = learner.learn({"iterations": rounds} if rounds else {}, posed)
    return learnt._replace(model=OnGeneratedFeatures(generated, learnt.model))


def smooth_network(learner: NeuralNetwork, steps: int | None, problem: Problem) -> Learnt | None:
    """Fit a deeper network with a smooth activation, which has paid only on the smallest tables."""
    if steps is None and problem.rows >= SMALL_ROWS:
        return None
    parameters = {"hidden_layer_sizes": (128, 128, 128), "steps": steps}
    return replace(learner, is_smooth=True).learn(parameters, problem)
