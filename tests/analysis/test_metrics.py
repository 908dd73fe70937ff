import numpy as np
import pandas as pd
import pytest

from personas.analysis.metrics import compare, verdict
from personas.tasks.task import Regression


def metrics(**levels):
    """Selectors with the given MAE, give or take independent noise in each of 100 blocks."""
    rng, frames = np.random.default_rng(0), []
    for selector, mae in {"single_best": 1.0, "oracle": 0.5, **levels}.items():
        noise = rng.normal(0, 0.5, 100)
        columns = {"block": range(100), "error": 10 * mae + noise - noise.mean()}
        hits = np.nan if selector == "blend" else 4
        frames.append(pd.DataFrame(columns).assign(selector=selector, rows=10, hits=hits))
    return compare(pd.concat(frames), seed=0)


def test_figures_by_hand():
    table = metrics(personas=0.9, blend=0.8).set_index("selector")
    ours = table.loc["personas"]
    assert ours[["mae", "reduction", "gap_closed", "accuracy"]].tolist() == pytest.approx(
        [0.9, 0.1, 0.2, 0.4]
    )
    assert np.isnan(table.at["blend", "accuracy"])
    # Two independent means, each with a standard error of 0.005.
    width = ours["versus_blend_high"] - ours["versus_blend_low"]
    assert width == pytest.approx(2 * 1.96 * 0.005 * 2**0.5, rel=0.2)


@pytest.mark.parametrize(
    ("levels", "advice"),
    [
        (
            {"personas": 0.9, "error_forest": 0.899},
            "use the per-row pick: its error is 10.0% below",
        ),
        ({"personas": 0.9, "blend": 0.899}, "use the per-row pick"),
        ({"personas": 0.9, "blend": 0.8, "stack_free": 0.85}, "use the blend"),
        ({"personas": 0.9, "blend": 0.8, "refitted_catboost": 0.7}, "use CatBoost refitted"),
        ({"personas": 0.999, "average": 1.2}, "use one model, mlp"),
        ({"personas": 1.1, "error_forest": 0.9}, "use a random forest"),
    ],
)
def test_the_verdict(levels, advice):
    assert advice in verdict(metrics(**levels), "mlp", Regression())
