"""Accuracy of DESlib's selectors on the pool and rows of finished runs on classes.

    pip install deslib
    python benchmarks/peers.py RUN [RUN ...]

DESlib chooses among the same eight classifiers, by their stored out-of-fold probabilities. Its
competence set is the run's train and validation rows, in standardised features.
"""

import sys

import numpy as np
import sklearn.utils.validation
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler

import personas
from personas.tasks.task import Classification

TINY = 1e-12


class Stored(ClassifierMixin, BaseEstimator):
    """It looks a row up by its number, which rides along as a last, tiny feature."""

    def __init__(self, probabilities):
        self.probabilities = probabilities
        self.classes_ = np.arange(probabilities.shape[1])

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return self.probabilities[np.rint(X[:, -1] / TINY).astype(int)]

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def accuracies(location):
    from deslib.des import KNORAE, KNORAU, METADES

    run = personas.load(location)
    table = run.errors.toArrow()
    rows = Classification().examples_in(table)
    is_test = table["split"].to_numpy() == "test"
    scaled = StandardScaler().fit(rows.features[~is_test]).transform(rows.features.astype(float))
    features, label = np.column_stack([scaled, TINY * np.arange(len(rows))]), rows.label.astype(int)
    pool = [Stored(each) for each in rows.predictions.swapaxes(0, 1)]
    found = dict(run.metrics.select("selector", "accuracy").collect())
    figures = {name: found[name] for name in ("estimate", "personas", "single_best")}
    for peer in (KNORAE, KNORAU, METADES):
        fitted = peer(pool, random_state=0).fit(features[~is_test], label[~is_test])
        figures[peer.__name__] = fitted.score(features[is_test], label[is_test])
    return figures


if __name__ == "__main__":
    # DESlib calls a method that scikit-learn has since made a function.
    BaseEstimator._validate_data = sklearn.utils.validation.validate_data
    for location in sys.argv[1:]:
        figures = ", ".join(
            f"{name} {100 * share:.2f}" for name, share in accuracies(location).items()
        )
        print(f"{location}: {figures}", flush=True)
