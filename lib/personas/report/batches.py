"""Render the page that follows a table of selections from batch to batch."""

import numpy as np
import pandas as pd

from personas.config import Settings
from personas.report import figures
from personas.report.figures import picture
from personas.report.templates import template

_LATE = ["labelled", "loss", "coverage"]


def render(
    drift: pd.DataFrame,
    late: pd.DataFrame | None,
    challenges: list[str],
    loss: str,
    settings: Settings,
) -> str:
    """Return the page that follows a model's batches.

    `drift` is the table of that name, and `late` has the figures for labels that have come.
    """
    batches = _by_batch(drift).reindex(
        columns=[*dict.fromkeys([*drift, "loss_ratio", "moved", "broken"])]
    )
    late = _by_batch(late if late is not None else drift[:0]).reindex(columns=[*_LATE, "shadow"])
    in_shadow = late["shadow"].eq(True)
    batches = batches.join(late.loc[~in_shadow, _LATE].astype(float))
    batches["challenger"] = late.loc[in_shadow, "loss"].astype(float)
    shares = pd.DataFrame(map(dict, batches["pick_shares"]), batches.index).fillna(0)

    lines = {
        "loss": ({"loss": "Served", "challenger": "Challenger"}, loss, np.nan),
        "coverage": ({"coverage": "Covered"}, "Share of labels", settings.select.coverage),
        "foreseen": ({"loss_ratio": "Loss ratio"}, "Times validation's", 1),
        "drift": ({"drift": "Drift", "unusual_share": "Unusual rows"}, "Share of rows", np.nan),
    }
    pictures = {
        name: picture(figures.over_time, shown, label, aim)
        for name, (titles, label, aim) in lines.items()
        if not (
            shown := batches[list(titles)].rename(columns=titles).dropna(axis=1, how="all")
        ).empty
    }
    return template("batches.html").render(
        target=settings.data.label or "results",
        loss=loss,
        challenges=challenges,
        batches=batches.fillna({"moved": "", "broken": ""}).iloc[::-1].to_dict("index"),
        pictures=pictures | {"picks": picture(figures.shares_over_time, shares)},
    )


def _by_batch(table: pd.DataFrame) -> pd.DataFrame:
    """Sort the batches by their keys, so that 9 comes before 10."""
    keys = table.get("batch", pd.Series("", table.index)).fillna("").astype(str)
    padded = keys.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)
    return table.set_axis(keys.to_numpy()).iloc[padded.argsort(kind="stable")]
