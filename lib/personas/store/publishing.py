"""Decide whether a newly trained model replaces the one that is being served."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from personas.errors import RunError
from personas.selection.holdout import Holdout
from personas.selection.predictor import Predictor
from personas.store import model_files, results
from personas.store.run_folder import RunFolder

log = logging.getLogger(__name__)

Judge = Callable[[Predictor], np.ndarray | None]  # a model's losses on the holdout, if it can run

_FEWEST_FAIR_ROWS = 20


def publish(run: RunFolder, version: str) -> None:
    model_files.publish(run.models, version)
    results.show_published(run)


def publish_unless_worse(
    run: RunFolder, version: str, holdout: Holdout, judge: Judge, losses: np.ndarray
) -> dict[str, Any]:
    """`losses` are the new model's on `holdout`."""
    serving, comparison = model_files.published(run.models), None
    if serving not in (None, version):
        try:
            comparison = _compare(run, str(serving), version, holdout, judge, losses)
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
        publish(run, version)
        log.info(f"Published model {version}")
    return {"published": not is_worse, "comparison": comparison}


def _compare(
    run: RunFolder, serving: str, version: str, holdout: Holdout, judge: Judge, losses: np.ndarray
) -> dict[str, Any] | None:
    manifest = model_files.manifest(run.models, serving)
    old, new = map(model_files.record, (manifest, model_files.manifest(run.models, version)))
    if old["target"] != new["target"]:
        log.info(f"Model {serving} has another target, so the two are not compared")
        return None
    # Rows that the old model learnt from would flatter it.
    fair = model_files.never_learnt(manifest, holdout.keys)
    theirs = judge(model_files.load(manifest)) if fair.sum() >= _FEWEST_FAIR_ROWS else None
    if theirs is not None:
        means = {"current": holdout.mean(theirs, fair), "new": holdout.mean(losses, fair)}
        return {"model": serving, "rows": int(fair.sum()), **means}
    if old.get("loss", "absolute") != new["loss"]:
        log.info(
            f"Model {serving} has another loss and cannot be tried, so the two are not compared"
        )
        return None
    log.info(
        f"Model {serving} cannot be tried on the new validation rows; its own figure stands in"
    )
    return {
        "model": serving,
        "rows": 0,
        "current": old["validation_error"],
        "new": holdout.mean(losses),
    }
