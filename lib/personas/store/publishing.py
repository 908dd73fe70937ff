"""Decide whether a newly trained model replaces the one that is being served."""

import logging
from typing import Any

import numpy as np

from personas.errors import RunError
from personas.selection.holdout import Holdout
from personas.store import model_files
from personas.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_FEWEST_FAIR_ROWS = 20


def publish_unless_worse(
    run: RunFolder, version: str, holdout: Holdout, errors: np.ndarray
) -> dict[str, Any]:
    """`errors` are the new model's on `holdout`."""
    serving, comparison = model_files.published(run.models), None
    if serving not in (None, version):
        try:
            comparison = _compare(run, str(serving), version, holdout, errors)
        except RunError as error:
            log.warning(f"Model {serving} cannot be compared with the new one: {error}")
    is_worse = comparison is not None and comparison["new"] > comparison["current"] * (
        1 + run.settings.publish.tolerance + 1e-9
    )
    if comparison and is_worse:
        log.warning(
            f"Model {version} is kept but not published: its validation error is "
            f"{comparison['new']:.5g}, and model {serving}'s is {comparison['current']:.5g}. "
            f"To serve it anyway: personas publish --run {run.root} --model {version}"
        )
    else:
        run.check_claim()
        model_files.publish(run.models, version)
        log.info(f"Published model {version}")
    return {"published": not is_worse, "comparison": comparison}


def _compare(
    run: RunFolder, serving: str, version: str, holdout: Holdout, errors: np.ndarray
) -> dict[str, Any] | None:
    manifest = model_files.manifest(run.models, serving)
    old = model_files.record(manifest)
    if old["target"] != model_files.record(model_files.manifest(run.models, version))["target"]:
        log.info(f"Model {serving} has another target, so the two are not compared")
        return None
    # Rows that the old model learnt from would flatter it.
    fair = model_files.never_learnt(manifest, holdout.keys)
    is_enough = fair.sum() >= _FEWEST_FAIR_ROWS
    theirs = holdout.errors(model_files.load(manifest)) if is_enough else None
    if theirs is None:
        log.info(
            f"Model {serving} cannot be tried on the new validation rows; its own figure stands in"
        )
        return {
            "model": serving,
            "rows": 0,
            "current": old["validation_error"],
            "new": errors.mean(),
        }
    means = {"current": theirs[fair].mean(), "new": errors[fair].mean()}
    return {"model": serving, "rows": int(fair.sum()), **means}
