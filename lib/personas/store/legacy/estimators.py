"""Bring the state of an estimator that an earlier release pickled up to date.

Users call `pickle.load` themselves. It imports the estimator's class first, and with that this
module, which then supplies the names that a pickle of format 2 goes on to ask for.
"""

from typing import Any

from personas.store import archive
from personas.store.legacy import format2_pickles

format2_pickles.stand_in_for_modules()


def fitted_part(stored: Any) -> Any:
    """Restore a fitted part of a pickled estimator.

    Format 2 pickled the part itself, and later ones its archive.
    """
    return archive.loads(stored) if isinstance(stored, bytes) else format2_pickles.upgraded(stored)


def state(stored: dict[str, Any]) -> dict[str, Any]:
    """Rename the attributes that have changed, and add those that are missing."""
    found = {"overall_ranking_" if at == "standing_" else at: stored[at] for at in stored}
    if "regressors" in found:
        found = {"loss": "absolute", "exposure": None} | found
    if "regressors" in found or "classifiers" in found:
        found = dict.fromkeys(("time_limit", "increasing", "decreasing")) | found
    if "classifiers" in found:
        found = dict.fromkeys(("positive", "threshold", "payoff")) | found
    if "classes_" in found:
        found.setdefault("class_counts_", ())  # so a threshold needs its positive class
    if "maximise" in found:
        found.setdefault("cutoff", None)
    if pool := found.get("regressors_") or found.get("classifiers_"):
        positions = tuple(range(len(found.get("classes_", ()))))  # its classes went by position
        found.setdefault("member_classes_", dict.fromkeys(pool, positions))
        found.setdefault("corrections_", {})
        found.setdefault("pool_", None)
    if "regressors_" in found or "classifiers_" in found:
        names = found.get("feature_names_in_")
        found.setdefault("columns_", None if names is None else list(names))
        found.setdefault("label_limits_", (None, None))
    return found
