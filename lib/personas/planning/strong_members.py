"""Foresee the time of a strong member that learns from all rows of a large table.

A probe on a few thousand rows says little about such a fit, whose rounds and trees depend on the
table's size. So the work is counted, and priced in seconds on the reference core. The prices come
from runs on two tables of 6 and 10 features. What a further feature costs is an estimate.
"""

from personas.planning.probe import Seconds
from personas.pool.large.boosted import catboost_rounds, lightgbm_rounds
from personas.pool.large.network import passes


def seconds(name: str, rows: float, effort: float, features: int, classes: int) -> Seconds:
    """Return the time to fit the member on so many rows, and to predict one row with it."""
    reading, trees_a_round = rows * (1e-6 + 1e-7 * features), classes if classes > 2 else 1
    if name == "mlp":
        a_row = 6.5e-6 + 1.2e-7 * features
        return Seconds(reading + passes(rows, effort) * rows * a_row, 0.4 * a_row)
    if name == "catboost":
        trees = catboost_rounds(rows, classes, effort) * trees_a_round
        return Seconds(3 * reading + trees * rows * (1.5e-7 + 1e-9 * features), 1e-6 + 2e-9 * trees)
    trees = lightgbm_rounds(rows, classes, effort) * trees_a_round
    return Seconds(reading + trees * rows * (5e-8 + 1e-9 * features), 3.6e-8 * trees)
