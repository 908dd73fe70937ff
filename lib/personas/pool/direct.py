"""scikit-learn's regressors, without the checks that take most of its time on a few rows."""

from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor

from personas.pool.teaching import ask

_LINEAR = (linear_model.Lasso, linear_model.Ridge, linear_model.SGDRegressor)


def predict(model: Any, inputs: np.ndarray) -> np.ndarray:
    """By exact type, since a subclass may answer differently."""
    kind = type(model)
    if kind is linear_model.RANSACRegressor:
        return predict(model.estimator_, inputs)
    if kind in _LINEAR:
        return np.asarray(inputs @ model.coef_ + model.intercept_)
    if kind is ensemble.RandomForestRegressor:
        return np.asarray(sum(_by_tree(model.estimators_, inputs)) / len(model.estimators_))
    if kind is ensemble.GradientBoostingRegressor and model.init is None:
        steps = sum(_by_tree(model.estimators_[:, 0], inputs))
        return np.asarray(model.init_.constant_ + model.learning_rate * steps)
    if kind is MLPRegressor and (model.activation, model.out_activation_) == ("relu", "identity"):
        for at, (weights, bias) in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
            inputs = (inputs.clip(0) if at else inputs) @ weights + bias
        return inputs
    if kind is ensemble.AdaBoostRegressor and type(model.estimator_) is DecisionTreeRegressor:
        answers = np.hstack(list(_by_tree(model.estimators_, inputs)))
        order, rows = answers.argsort(axis=1), np.arange(len(inputs))
        votes = model.estimator_weights_[order].cumsum(axis=1)
        return np.asarray(answers[rows, order[rows, (votes >= votes[:, -1:] / 2).argmax(axis=1)]])
    if kind.__module__.startswith("catboost."):  # it would lay out the columns itself, but slowly
        inputs = np.asfortranarray(inputs)
    return ask(model, "predict", inputs)


def _by_tree(trees: Any, inputs: np.ndarray) -> Any:
    cells = np.ascontiguousarray(inputs, np.float32)
    return (tree.tree_.predict(cells) for tree in trees)
