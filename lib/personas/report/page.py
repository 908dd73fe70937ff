"""Render the report of a training run."""

from collections import defaultdict
from typing import Any

import pandas as pd

from personas.config import Settings
from personas.methods import method_for
from personas.report import figures, persona_figures
from personas.report.contents import ReportData
from personas.report.figures import picture
from personas.report.templates import template

_SELECTORS = {
    "estimate": "Estimate, as served",
    "personas": "Per-row pick",
    "blend": "Blend",
    "schedule": "Schedule",
    "by_persona": "Pick by persona",
    "raw_neighbours": "Raw neighbours",
    "error_forest": "Error forest",
    "stack_snapped": "Stack, snapped",
    "stack_free": "Stack, free",
    "refitted_catboost": "Refitted CatBoost",
    "tuned_boosting": "Tuned boosting",
    "average": "Plain average",
    "constant": "Best constant",
    "single_best": "Single best",
    "oracle": "Oracle",
}
_OURS = ("estimate", "personas", "blend", "schedule", "by_persona")
_NEGLIGIBLE_RISE = 0.002


def render(shown: ReportData, stages: dict[str, dict[str, Any]], settings: Settings) -> str:
    metrics = shown.metrics.set_index("selector")
    compared = metrics.loc[[name for name in _SELECTORS if name in metrics.index]]
    compared = compared.assign(
        title=compared.index.map(_SELECTORS), is_ours=compared.index.isin(_OURS)
    )
    method = method_for(settings)
    loss = method.task.heading[0].upper() + method.task.heading[1:]
    left_out = defaultdict(list)
    for column, reason in stages["prepare"]["left_out"].items():
        left_out[reason].append(column)
    regressors = shown.regressors.assign(could_go=shown.regressors["pick_rise"] < _NEGLIGIBLE_RISE)
    return template("page.html").render(
        settings=settings,
        stages=stages,
        shown=shown,
        loss=loss,
        method=method,
        compared=compared.to_dict("records"),
        gains=_gains(metrics),
        coverage=metrics["coverage"].max(),
        personas=[
            row | {"errors": _ranked(row["errors"])} for row in shown.personas.to_dict("records")
        ],
        regressors=regressors.sort_values("pick_rise", ascending=False).to_dict("records"),
        left_out=left_out,
        colours=figures.COLOURS,
        pictures=_pictures(shown, stages, compared.drop(["single_best", "oracle"]), loss),
    )


def _gains(metrics: pd.DataFrame) -> dict[str, list[float]]:
    """Return the estimate's gain on each of these, with its bounds, as a share of their loss."""
    versus = metrics[["versus_estimate", "versus_estimate_low", "versus_estimate_high"]]
    shares = versus.div(metrics["loss"].where(metrics["loss"] > 0), axis=0)
    titles = {
        "single_best": "the best single algorithm",
        "tuned_boosting": "one tuned boosted model",
    }
    return {
        title: shares.loc[name].tolist()
        for name, title in titles.items()
        if name in shares.index and abs(shares.loc[name].iloc[0]) > 0
    }


def _pictures(
    shown: ReportData, stages: dict[str, dict[str, Any]], compared: pd.DataFrame, loss: str
) -> dict[str, str]:
    names, best = shown.regressors["algorithm"].tolist(), shown.rows.errors.argmin(axis=1)
    r2 = shown.regressors.set_index("algorithm")["r2"].dropna().sort_values(ascending=False)
    seconds = pd.Series({name: stage["seconds"] for name, stage in stages.items()})
    plans: dict[str, tuple[Any, ...]] = {
        "comparison": (figures.comparison, compared),
        "errors": (figures.point_map, shown.rows.errors, best, names),
        "performance": (figures.point_map, shown.performance, best, names),
        "pick_shares": (figures.pick_shares, shown.pick_shares),
        "by_k": (figures.by_k, shown.metrics, loss),
        "ranks": (figures.ranks, shown.ranks),
        "pairs": (figures.pairs, shown.pairs, stages["pairs"]),
        "times": (figures.bars, seconds, "Seconds", "{:.0f}"),
    }
    if len(met := shown.personas[shown.personas["size"] > 0]) > 1:
        plans["regions"] = (persona_figures.regions, met, loss)
        plans["who_wins"] = (persona_figures.who_wins, met)
    if by_period := stages["evaluate"].get("by_period"):
        periods = pd.DataFrame(by_period).T.rename(columns=_SELECTORS)
        plans["periods"] = (figures.over_time, periods, loss)
    if history := stages["train"]["history"]:
        plans["training"] = (figures.training, pd.DataFrame(history))
    if shown.probabilities is not None:
        plans["calibration"] = (figures.calibration, shown.probabilities, shown.rows.label)
        plans["confusion"] = (
            figures.confusion,
            shown.probabilities,
            shown.rows.label,
            shown.classes,
        )
    if shown.frontier is not None:
        plans["frontier"] = (figures.frontier, shown.frontier)
    if len(r2):
        plans["r2"] = (figures.bars, r2, "R²", "{:.3f}")
    if shown.learning_curve is not None:
        plans["curve"] = (
            figures.learning_curve,
            shown.learning_curve,
            stages["curve"]["pool_rows"],
        )
    return {name: picture(*plan) for name, plan in plans.items()}


def _ranked(errors: list[tuple[str, float | None]]) -> list[tuple[str, float]]:
    return sorted(((name, e) for name, e in errors if e is not None), key=lambda pair: pair[1])
