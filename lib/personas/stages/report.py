"""Collect what the report shows, write it, and log the run to MLflow."""

import logging

import numpy as np
import pandas as pd

from personas import caps
from personas.ingest.packing import matrix
from personas.model.predictor import Predictor
from personas.report.contents import ReportData
from personas.store import model_files, results, tracking
from personas.training.context import Context, Facts
from personas.training.served_rows import served_rows
from personas.training.training_rows import RunData

log = logging.getLogger(__name__)

_PAIRS_A_KIND = 400


def perform(context: Context) -> Facts:
    from personas.report.page import render  # matplotlib is slow to import

    run, shown = context.run, _gather(context, model_files.load(context.model).as_measured())
    page = render(shown, dict(context.current), context.settings)
    context.withdraw()
    version, published = model_files.version_of(context.model), model_files.published(run.models)
    context.note(own := results.keep_report(run, version, page))
    results.show_published(run)
    log.info(f"The report is {run.report if version == published else own.location}")
    if not context.settings.mlflow.experiment:
        return {}
    tags = {"personas.run": run.root, "personas.model": context.current["index"]["model"]}
    return {
        "mlflow_run": tracking.log_run(context.settings, shown.metrics.reset_index(), page, tags)
    }


def _gather(context: Context, predictor: Predictor) -> ReportData:
    whole = context.small_table
    selector, names = predictor.selector, predictor.pool.names
    sampled = RunData(context).with_performance(caps.PLOTTED_ROWS)
    rows = selector.space.task.examples_in(sampled)
    ranking = selector.decide(rows.features, rows.predictions).ranking
    rises = pd.DataFrame(
        {
            "algorithm": names,
            "oracle_rise": _rise_without_each(rows.errors, rows.errors.argsort(axis=1)),
            "pick_rise": _rise_without_each(rows.errors, ranking),
        }
    )
    unit = rows.errors[np.arange(len(rows)), ranking[:, 0]].mean() or 1
    rises[["oracle_rise", "pick_rise"]] /= unit
    pairs = context.table("pairs").where("draw", "<", _PAIRS_A_KIND).drop("left_id", "right_id")
    assert selector.personas
    return ReportData(
        metrics=whole("metrics").set_index("selector"),
        personas=whole("personas").sort_values("persona"),
        importance=whole("importance").sort_values("importance", ascending=False, kind="stable"),
        segments=whole("segments") if context.settings.data.segments else None,
        pick_shares=whole("pick_shares"),
        ranks=whole("ranks"),
        regressors=rises.merge(whole("regressors")),
        pairs=pairs.collect().to_pandas().sort_values(["draw", "kind"]),
        learning_curve=whole("learning_curve") if "curve" in context.current else None,
        frontier=whole("frontier") if selector.budgeting else None,
        served=served_rows(context, predictor, most=caps.CURVE_ROWS)[0],
        rows=rows,
        performance=matrix(sampled["performance"]),
        single_best=names[selector.policy.overall_ranking[0]],
        classes=predictor.inputs.classes,
        usable=[names[at] for at in selector.personas.usable] or names,
        decision_rule=predictor.decision_rule,
        serves=selector.decision.serves,
        pick=selector.policy.pick.name if selector.policy.pick else None,
    )


def _rise_without_each(errors: np.ndarray, ranking: np.ndarray) -> np.ndarray:
    """Return how much the mean error rises if an algorithm's rows go to their second choice."""
    first, second = np.take_along_axis(errors, ranking[:, :2], axis=1).T
    return np.bincount(ranking[:, 0], second - first, errors.shape[1]) / len(errors)
