"""Render the report of a training run."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from personas.config import Settings
from personas.methods import method_for
from personas.report import class_figures, figures, glance, lift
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
_NAMED_SHARE = 0.05  # of the weight


def render(shown: ReportData, stages: dict[str, dict[str, Any]], settings: Settings) -> str:
    metrics, method = shown.metrics, method_for(settings)
    compared = metrics.loc[[name for name in _SELECTORS if name in metrics.index]]
    compared = compared.assign(
        title=compared.index.map(_SELECTORS), is_ours=compared.index.isin(_OURS)
    )
    loss = method.task.heading[0].upper() + method.task.heading[1:]
    left_out = defaultdict(list)
    for column, reason in stages["prepare"]["left_out"].items():
        left_out[reason].append(column)
    curve = glance.by_threshold(shown) if shown.positive else None
    pictures = _pictures(shown, stages, compared.drop(["single_best", "oracle"]), loss)
    segments = [] if shown.segments is None else shown.segments.groupby("column", sort=False)
    label = " per ".join(filter(None, [settings.data.label, settings.data.exposure]))
    return template("page.html").render(
        settings=settings,
        stages=stages,
        shown=shown,
        loss=loss,
        method=method,
        estimate=metrics.reindex(["estimate"]).iloc[0],
        overall={
            name: shown.served.mean(name) for name in ("outcome", "estimate", "loss", "covered")
        },
        headline=glance.headline(shown, label, method.task.heading),
        label=label,
        leads=glance.leads(shown),
        drivers=glance.drivers(shown),
        weak_spots=glance.weak_spots(shown),
        in_the_top=np.nan if curve is None else glance.found_in_the_top(curve),
        by_class=glance.by_class(shown).to_dict("records") if shown.classes else [],
        importance=shown.importance.to_dict("records"),
        segments={name: own.to_dict("records") for name, own in segments},
        personas=[_card(row, shown.usable) for row in shown.personas.to_dict("records")],
        compared=compared.to_dict("records"),
        regressors=_members(shown).to_dict("records"),
        left_out=left_out,
        colours=figures.COLOURS,
        pictures=pictures | _class_pictures(shown, curve),
    )


def _members(shown: ReportData) -> pd.DataFrame:
    """Return the table of members, and mark those that the pool could do without.

    An algorithm could go only if nothing that is served, or advised, rests on it.
    """
    pool = shown.regressors
    is_needed = pool["algorithm"].isin([shown.single_best, *shown.personas["best_algorithm"]])
    is_needed |= (pool["pick_rise"] >= _NEGLIGIBLE_RISE) | (shown.frontier is not None)
    is_needed |= ("blend" in shown.metrics.index) & (pool["weight"] != 0)
    is_needed |= shown.serves not in ("blend", "personas", "single_best", "constant")
    table = pool.assign(could_go=~is_needed)
    return table.sort_values(["weight", "pick_rise"], ascending=False)


def _card(persona: dict[str, Any], usable: list[str]) -> dict[str, Any]:
    def ascending(name: str) -> pd.Series:
        items = persona[name] if isinstance(persona[name], list) else []
        return pd.Series(dict(items), dtype=float).dropna().sort_values(kind="stable")

    errors, weights, shares = map(ascending, ("errors", "weights", "label_shares"))
    return persona | {
        "errors": errors[errors.index.isin(usable)].to_dict(),
        "weights": weights[weights >= _NAMED_SHARE][::-1].to_dict(),
        "label_shares": shares[shares > 0][::-1][:3].to_dict(),
    }


def _class_pictures(shown: ReportData, curve: pd.DataFrame | None) -> dict[str, str]:
    plans: dict[str, tuple[Any, ...]] = {}
    if shown.classes:
        plans["calibration"] = (class_figures.calibration, shown)
    if 0 < len(shown.classes) <= class_figures.MOST_CONFUSED:
        plans["confusion"] = (class_figures.confusion, shown)
    if curve is not None:
        plans["gains"] = (class_figures.gains, curve)
        plans["thresholds"] = (class_figures.precision_and_recall, curve)
    if curve is not None and shown.decision_rule.payoff is not None:
        plans["payoff"] = (class_figures.payoff, curve, shown.metrics.at["estimate", "payoff"])
    return {name: picture(*plan) for name, plan in plans.items()}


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
        "by_k": (figures.by_k, shown.metrics.reset_index(), loss),
        "ranks": (figures.ranks, shown.ranks),
        "pairs": (figures.pairs, shown.pairs, stages["pairs"]),
        "times": (figures.bars, seconds, "Seconds", "{:.0f}"),
    }
    met = shown.personas[shown.personas["errors"].map(len) > 0]  # a small one has no figures
    if len(met) > 1 and len(shown.usable) > 1:
        plans["who_wins"] = (figures.who_wins, met, shown.usable)
    if shown.served.rows["estimate"].notna().any():
        plans["lift"] = (lift.lift, lift.by_tenth(shown.served.rows))
        for name, own in () if shown.segments is None else shown.segments.groupby("column"):
            plans[f"segment {name}"] = (lift.by_segment, own)
    if by_period := stages["evaluate"].get("by_period"):
        periods = pd.DataFrame(by_period).T.rename(columns=_SELECTORS)
        plans["periods"] = (figures.over_time, periods, loss)
    if history := stages["train"]["history"]:
        plans["training"] = (figures.training, pd.DataFrame(history))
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
