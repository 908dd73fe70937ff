"""Answer a manager: how good is this, against what, what drives it, and where is it weak?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from personas.report.contents import ReportData
from personas.segments.cards import number
from personas.tasks.decision_rule import DecisionRule

_NAMED = 4
_WEAK, _FEWEST_ROWS = 1.2, 30  # times the loss on all rows, and on so many
TOP_SHARE = 0.1


@dataclass(frozen=True)
class Lead:
    """Say how far the estimate's loss is below another's, as a share of that."""

    over: str
    gain: float
    low: float
    high: float


def leads(shown: ReportData) -> list[Lead]:
    """Return the estimate's lead over each alternative.

    What is itself served is no comparison, and nor is a baseline that is the single best.
    """
    titles = {
        "constant": "a guess that ignores the columns",
        "single_best": f"{shown.single_best}, the best single algorithm",
        "tuned_boosting": "one tuned boosted model",
        "error_forest": "a random forest that picks",
    }
    metrics = shown.metrics.reindex(titles).query("loss > 0").drop_duplicates("loss")
    metrics = metrics[metrics["versus_estimate"].abs() > 1e-12 * metrics["loss"]]
    versus = metrics[["versus_estimate", "versus_estimate_low", "versus_estimate_high"]]
    shares = versus.div(metrics["loss"], axis=0)
    if "single_best" in shares.index:  # the page's table has this one too, as a ratio's interval
        reduction = ["reduction", "reduction_low", "reduction_high"]
        shares.loc["single_best"] = shown.metrics.loc["estimate", reduction].to_numpy(float)
    return [Lead(titles[name], *figures) for name, *figures in shares.itertuples()]


def headline(shown: ReportData, label: str, heading: str) -> str:
    """Say in the user's terms how well the label can be predicted. A performance table has none."""
    if not label or "constant" not in shown.metrics.index:
        return ""
    estimate, constant = shown.metrics.loc["estimate"], shown.metrics.loc["constant"]
    if pd.isna(constant["versus_estimate_low"]):
        return f"There are too few test rows to tell how well {label} can be predicted."
    if constant["versus_estimate_low"] <= 0:
        return f"The model predicts {label} no better than a constant that ignores the columns."
    if shown.positive and pd.notna(estimate["auc"]):
        said = f"finds {label} = {shown.positive} with an AUC of {estimate['auc']:.3f}, and"
    elif shown.classes:
        said = f"gets {label} right for {estimate['accuracy']:.1%} of the rows,"
    elif heading == "MAE":
        said = f"predicts {label} to within {number(estimate['mae'])} on average,"
    else:
        said = f"predicts {label}"
    gain = constant["versus_estimate"] / constant["loss"]
    return f"The model {said} with {gain:.1%} less {heading} than a constant."


def drivers(shown: ReportData) -> list[dict[str, Any]]:
    found = shown.importance
    return list(found[(found["importance"] > 0) & ~(found["low"] <= 0)][:_NAMED].to_dict("records"))


def weak_spots(shown: ReportData) -> list[dict[str, Any]]:
    """Return the segments and personas whose loss is clearly higher, the worst first."""
    personas = shown.personas.rename(columns={"size": "rows"})
    named = personas["description"].where(personas["description"] != "all other rows")
    groups = [personas.assign(name=named.fillna("persona " + personas["persona"].astype(str)))]
    if (segments := shown.segments) is not None:
        groups.append(segments.assign(name=segments["column"] + ": " + segments["level"]))
    columns, usual = ["name", "rows", "loss", "loss_low"], shown.served.mean("loss")
    found = pd.concat([each[columns] for each in groups if len(each)])
    found = found[(found["loss"] > _WEAK * usual) & (found["loss_low"] > usual)]
    found = found[found["rows"] >= _FEWEST_ROWS].drop_duplicates(["rows", "loss"])
    worst = found.nlargest(_NAMED - 1, "loss")
    return list(worst.assign(times=worst["loss"] / usual).to_dict("records"))


def by_class(shown: ReportData) -> pd.DataFrame:
    """Return how each class fares, with the one that is found least often first."""
    rows, names = shown.served.rows, np.array(shown.classes, object)
    chosen = shown.decision_rule.choose(np.asarray(shown.served.probabilities))
    label, weight = rows["label"].to_numpy(int), rows["weight"].to_numpy()
    counts = np.zeros((len(names), len(names)))
    np.add.at(counts, (label, chosen), weight)
    true, right, wrong = counts.sum(axis=1), counts.diagonal(), counts - np.diag(counts.diagonal())
    with np.errstate(invalid="ignore"):
        columns = {
            "name": names,
            "share": true / true.sum(),
            "recall": right / true,
            "precision": right / counts.sum(axis=0),
            "coverage": np.bincount(label, weight * rows["covered"], len(names)) / true,
            "taken_for": np.where(wrong.any(axis=1), names[wrong.argmax(axis=1)], ""),
        }
    return pd.DataFrame(columns)[true > 0].sort_values("recall", kind="stable")


def by_threshold(shown: ReportData) -> pd.DataFrame:
    """Return, at each threshold, the shares `chosen` and `found`, the `precision` and `payoff`."""
    rows, probabilities = shown.served.rows, np.asarray(shown.served.probabilities)
    score = probabilities[:, shown.decision_rule.positive]
    share = rows["weight"] / rows["weight"].sum()
    hits, label, records = share * rows["outcome"], rows["label"].to_numpy(), {}
    for threshold in np.union1d(np.linspace(0, 1, 51), np.quantile(score, np.arange(50) / 50)):
        rule = DecisionRule(shown.decision_rule.positive, shown.decision_rule.payoff, threshold)
        chosen, found = share @ (score >= threshold), hits @ (score >= threshold)
        records[threshold] = {
            "chosen": chosen,
            "found": found / (hits.sum() or np.nan),
            "precision": found / (chosen or np.nan),
            "payoff": share @ rule.earned(probabilities, label),
        }
    return pd.DataFrame(records).T


def found_in_the_top(curve: pd.DataFrame) -> float:
    """Return the share of the positives that lie in the `TOP_SHARE` of the rows."""
    return float(np.interp(TOP_SHARE, [0, *curve["chosen"][::-1]], [0, *curve["found"][::-1]]))
