"""Turn each row's errors into a performance vector, on which pairs are judged alike or not.

`riip_mpre` is the product that Tyrrell et al. (2020) define. They leave a zero error undefined;
here its RIIP is 1. The MPRE factor stops at 0 for an error beyond the label's range.

That factor means something only for absolute errors, and a performance table has a zero in every
row. So all other runs get `regret`: 1 for the best, and a half for the train rows' mean regret.
"""

import numpy as np
from scipy.stats import rankdata


def vectors(
    formula: str,
    errors: np.ndarray,
    label: np.ndarray,
    label_bounds: tuple[float, float],
    mean_error: float,
) -> np.ndarray:
    """Return each row's performance vector.

    `errors` and the result have the shape (rows, algorithms). The last two are of train rows.
    """
    if formula == "error":
        return errors
    if formula == "regret":
        return (mean_error or 1.0) / ((mean_error or 1.0) + errors)
    if formula == "rank":  # 1 for the best and 0 for the worst; ties share the mean of their places
        return np.asarray((errors.shape[1] - rankdata(errors, axis=1)) / (errors.shape[1] - 1))
    largest_possible = np.maximum(label_bounds[1] - label, label - label_bounds[0])[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        headroom = (1 - errors / largest_possible).clip(0) if formula == "riip_mpre" else 1
        return np.where(errors == 0, 1.0, headroom * (errors.min(axis=1, keepdims=True) / errors))
