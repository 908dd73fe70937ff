"""Freeze a release: its stored runs, its pickled estimators, and what each of them answers.

    python tests/releases/freezing_2.py tests/releases/format2.tar.xz

Run it once, with the release installed. It uses only the public interface. The tables are
synthetic, and go in as DataFrames so that no record holds a path.
"""

import json
import pickle
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import personas

SOLVERS = ["quick", "deep", "wide"]
SMALL = {"train.min_steps": 120, "train.anchor_rounds": 12, "train.layers": [16, 8]}
RUNS = {
    "informed": {"label": "y", "settings": SMALL},
    "route": {
        "label": "y",
        "method": "route",
        "predictions": ["theirs"],
        "settings": SMALL | {"pool.algorithms": ["lasso"], "pool.cross_fit": True},
    },
    "paper": {
        "label": "y",
        "method": "paper",
        "settings": SMALL | {"pool.algorithms": ["lasso", "adaboost"]},
    },
    "costs": {"costs": SOLVERS, "settings": SMALL},
}


def synthetic(rows, seed):
    """Features of every kind, a label with two regimes, a rough prediction and three costs."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-1, 1, (2, rows)).round(3)
    smooth = rng.random(rows) < 0.5
    y = np.where(smooth, 6 * x + 3 * z, 4 * np.sign(x) * np.sign(z)) + rng.normal(0, 0.1, rows)
    best = np.where(smooth, 0, np.where(x > 0, 1, 2))
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D")
    return pd.DataFrame(
        {
            "id": [f"{seed}-{number:04d}" for number in range(rows)],
            "regime": np.where(smooth, "Smooth", "Stepped"),
            "rooms": rng.choice(["1", "2", "3+"], rows),
            "x": x,
            "z (m)": z,
            "day": days.strftime("%d/%m/%Y"),
            "y": y.round(3),
            "theirs": (y + rng.normal(0, np.where(smooth, 3, 0.3))).round(3),
            **{
                name: (best != at) + 2.0 * (rng.random(rows) < 0.01)
                for at, name in enumerate(SOLVERS)
            },
        }
    )


def train(name, rows, output, own, **changes):
    """`own` are the user's regressors, which only `route` takes."""
    arguments = RUNS[name] | {"settings": RUNS[name]["settings"] | changes}
    wanted = {
        arguments.get("label"),
        *arguments.get("predictions", ()),
        *arguments.get("costs", ()),
    }
    unwanted = sorted({"y", "theirs", *SOLVERS} - wanted)
    return personas.run(
        rows.drop(columns=unwanted),
        id="id",
        output=output,
        config="quick",
        regressors=own if name == "route" else None,
        **arguments,
    )


def answers(run, name, new):
    """Everything that a user can read off a run, as JSON."""
    explained = min(row.row_id for row in run.selections.collect())
    predicted = run.predict(new, all_predictions=name != "costs")
    return {
        "predicted": predicted.to_dict("list"),
        "explained": explained,
        "explanation": str(run.explain(explained)),
        "verdict": run.verdict,
        "personas": [row.description for row in run.personas.orderBy("persona").collect()],
        "mae": {row.selector: row.mae for row in run.metrics.collect()},
    }


def freeze(folder):
    rows, new, earlier = synthetic(900, 0), synthetic(60, 1), synthetic(200, 2)
    new.loc[0, "x"], new.loc[1, "rooms"], new.loc[2, "day"] = np.nan, "attic", None
    rows.to_parquet(folder / "rows.parquet")
    new.to_parquet(folder / "new.parquet")
    numbers = ["x", "z (m)"]
    own = {
        "tree": DecisionTreeRegressor(max_depth=4),
        "line": LinearRegression().fit(earlier[numbers], earlier["y"]),
    }
    expected = {name: answers(train(name, rows, folder / name, own), name, new) for name in RUNS}

    features = ["regime", "rooms", *numbers, "day"]
    few = rows[:300]
    selector = personas.PersonaSelector().fit(few[features][:100], few[SOLVERS][:100])
    pool = {"ridge": Ridge(), "tree": DecisionTreeRegressor(max_depth=3)}
    regressor = personas.PersonaRegressor(pool).fit(rows[numbers], rows["y"])
    for name, estimator in {"selector": selector, "regressor": regressor}.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(estimator))
    expected["selector"] = selector.rank(new[features]).to_numpy().tolist()
    expected["regressor"] = regressor.select(new[numbers].fillna(0)).to_dict("list")
    (folder / "expected.json").write_text(json.dumps(expected))


def anonymous(entry):
    return None if entry.name.endswith(".crc") else entry.replace(uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        freeze(Path(scratch))
        archive.add(scratch, ".", filter=anonymous)
