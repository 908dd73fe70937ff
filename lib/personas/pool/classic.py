"""Fit scikit-learn's estimators, and keep what they learn as arrays that outlive its versions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from personas.pool.forest import Forest
from personas.pool.problem import Learnt, Problem
from personas.pool.teaching import teach
from personas.tasks.losses import Deviance


@dataclass(frozen=True)
class Classic:
    make: Callable[[int], Any]  # from a seed
    freeze: Callable[[Any], Any]
    # The parameters with which it aims at the problem's loss.
    aim: Callable[[Problem], dict[str, Any]] = lambda problem: {}
    length_parameter: None = None

    def check(self, parameters: dict[str, Any]) -> None:
        self.make(0).set_params(**parameters)

    def learn(self, parameters: dict[str, Any], problem: Problem) -> Learnt:
        estimator = self.make(problem.seed).set_params(**self.aim(problem) | parameters)
        return Learnt(self.freeze(teach(estimator, *problem.train)))


@dataclass(frozen=True)
class Linear:
    slopes: np.ndarray  # (inputs, outputs)
    intercepts: np.ndarray

    @classmethod
    def of(cls, fitted: Any) -> "Linear":
        return cls(np.atleast_2d(fitted.coef_).T, np.atleast_1d(fitted.intercept_))

    @classmethod
    def of_classes(cls, fitted: Any) -> "Linear":
        """Convert a fitted linear classifier, with one score for each class.

        Of two classes, scikit-learn scores only the second.
        """
        model = cls.of(fitted)
        if len(model.intercepts) > 1:
            return model
        return cls(model.slopes * [0, 1], model.intercepts * [0, 1])

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs @ self.slopes + self.intercepts)

    def predict_proba(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(self.predict(inputs), axis=1))


@dataclass(frozen=True)
class Exponential:
    """Predict a rate by a model of its logarithm."""

    model: Any

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(self.model.predict(inputs)))


def with_link(learnt: Learnt, problem: Problem) -> Learnt:
    """Make a fitted model answer in the label's own units.

    Under a loss for rates, a network has learnt the logarithm.
    """
    is_rate = isinstance(problem.loss, Deviance)
    return learnt._replace(model=Exponential(learnt.model)) if is_rate else learnt


@dataclass(frozen=True)
class NaiveBayes:
    """Hold Gaussian naive Bayes as a linear model.

    Each class's log-density is linear in the inputs and their squares.
    """

    linear: Linear

    @classmethod
    def of(cls, fitted: Any) -> "NaiveBayes":
        means, variances = fitted.theta_, fitted.var_
        slopes = np.hstack([means / variances, -0.5 / variances]).T
        constants = (np.log(variances) + np.square(means) / variances).sum(axis=1)
        return cls(Linear(slopes, np.log(fitted.class_prior_) - constants / 2))

    def predict_proba(self, inputs: np.ndarray) -> np.ndarray:
        return self.linear.predict_proba(np.hstack([inputs, np.square(inputs)]))


@dataclass(frozen=True)
class WeightedMedian:
    """Hold AdaBoost, whose answer is the weighted median of its trees' (Drucker, 1997)."""

    trees: Forest
    weights: np.ndarray

    @classmethod
    def of(cls, fitted: Any) -> "WeightedMedian":
        trees = Forest.of(fitted)
        # Each tree learns from rows drawn with repeats, about half of which are different.
        trees = replace(trees, sizes=(np.asarray(trees.sizes) + 1) // 2)
        return cls(trees, fitted.estimator_weights_[: len(fitted.estimators_)])

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        answers = self.trees.leaves[self.trees.reached(inputs).T, 0]
        order, rows = answers.argsort(axis=1), np.arange(len(inputs))
        votes = self.weights[order].cumsum(axis=1)
        return np.asarray(answers[rows, order[rows, (votes >= votes[:, -1:] / 2).argmax(axis=1)]])


def class_forest(fitted: Any) -> Forest:
    """Convert a fitted forest of classes to arrays.

    Its leaves hold a share for every class, so single precision halves most of its size.
    """
    forest = Forest.of(fitted)
    return replace(forest, leaves=forest.leaves.astype(np.float32))
