"""Freeze the release of format 3: its runs, its pickled estimators, and what each answers.

    python tests/releases/freezing_3.py tests/releases/format3.tar.xz

Run it once, with that release installed. The tables are synthetic, and so are the addresses and
card numbers in them, which that release kept and an export must not.
"""

import json
import pickle
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import personas
from freezing_2 import SMALL, SOLVERS, anonymous, synthetic
from personas import cli

FEATURES = ["regime", "rooms", "x", "z (m)", "day"]
NUMBERS = ["x", "z (m)"]
WORDS = {"Smooth": "add twice divide total equals", "Stepped": "court tenant verdict appeal law"}
BOOSTED = {
    "pool.algorithms": ["lasso", "sgd"],
    "evaluate.rivals": ["tuned_boosting"],
    "evaluate.boosting_rounds": 120,
}
# Each run's columns, and its arguments.
RUNS = {
    "rival": (
        [*FEATURES, "email", "owner", "y"],
        {"label": "y", "method": "route", "settings": SMALL | BOOSTED},
    ),
    "counts": (
        ["id", *FEATURES, "visits"],
        {"label": "visits", "loss": "poisson", "method": "route", "settings": SMALL | BOOSTED},
    ),
    "classes": (
        ["id", *FEATURES, "band"],
        {"label": "band", "settings": SMALL | {"pool.algorithms": ["catboost", "logistic"]}},
    ),
    "router": (
        ["id", "prompt", "score_small", "score_large", "cost_small", "cost_large"],
        {
            "text": ["prompt"],
            "scores": ["score_*"],
            "costs": ["cost_*"],
            "settings": SMALL | {"evaluate.rivals": False},
        },
    ),
    "updated": (
        ["id", *FEATURES, "theirs", "y"],
        {
            "label": "y",
            "predictions": ["theirs"],
            "settings": SMALL | {"pool.algorithms": ["lasso"], "evaluate.rivals": ["average"]},
        },
    ),
}


def table(rows, seed):
    """The rows of format 2, with more labels, some text, and cells that single a person out."""
    rng, known = np.random.default_rng(seed), synthetic(rows, seed)
    is_smooth = known["regime"] == "Smooth"
    cards = rng.integers(4 * 10**15, 5 * 10**15, rows)
    prompt = pd.Series(
        " ".join(rng.choice(WORDS[regime].split(), rng.integers(4, 9)))
        + f" card {card}" * (at < 60)
        for at, (regime, card) in enumerate(zip(known["regime"], cards, strict=True))
    )
    return known.assign(
        email=[f"user{seed}.{number}@example.org" for number in range(rows)],
        owner=[f"Seldom{at // 3}" if at < 60 else "AB"[at % 2] for at in range(rows)],
        visits=rng.poisson(np.exp(known["y"] / 4)),
        band=pd.cut(known["y"], [-99, -2, 2, 99], labels=["Low", "Mid", "High"]).astype(str),
        prompt=prompt,
        score_small=1.0 * (rng.random(rows) < np.where(is_smooth, 0.95, 0.2)),
        score_large=1.0 * (rng.random(rows) < 0.9),
        cost_small=prompt.str.len() / 50,
        cost_large=prompt.str.len() / 5,
    )


def train(name, rows, output, **changes):
    columns, arguments = RUNS[name]
    return personas.run(
        rows[columns],
        id="id" if "id" in columns else None,
        output=output,
        config="quick",
        **arguments | {"settings": arguments["settings"] | changes},
    )


def answers(run, name, new):
    """Everything that a user can read off a run, as JSON."""
    explained = min(row.row_id for row in run.selections.collect())
    request = {"budget": 3} if name == "router" else {"all_predictions": True}
    return {
        "predicted": run.predict(new, **request).to_dict("list"),
        "explained": explained,
        "explanation": str(run.explain(explained)),
        "verdict": run.verdict,
        "personas": [row.description for row in run.personas.orderBy("persona").collect()],
        "loss": {row.selector: row.loss for row in run.metrics.collect()},
    }


def fitted_estimators(rows):
    regressors = {"ridge": Ridge(), "tree": DecisionTreeRegressor(max_depth=3)}
    classifiers = {"line": LogisticRegression(), "tree": DecisionTreeClassifier(max_depth=3)}
    runtimes = 1 + 60 * rows[SOLVERS][:100]
    return {
        "regressor": personas.PersonaRegressor(regressors).fit(rows[NUMBERS], rows["y"]),
        "classifier": personas.PersonaClassifier(classifiers).fit(
            rows[NUMBERS], 1 + (rows["y"] > 0)
        ),
        "selector": personas.PersonaSelector(cutoff=100).fit(rows[FEATURES][:100], runtimes),
    }


def estimator_answers(estimators, new):
    numbers = new[NUMBERS].fillna(0)
    return {
        "regressor": estimators["regressor"].select(numbers).to_dict("list"),
        "classifier": {
            "class": estimators["classifier"].predict(numbers).tolist(),
            "probability": estimators["classifier"].predict_proba(numbers)[:, 1].tolist(),
        },
        "selector": {"schedule": estimators["selector"].schedule(new[FEATURES]).tolist()},
    }


def freeze(folder):
    rows, new, late = table(900, 0), table(60, 1), table(200, 2).eval("y = y + 1")
    new.loc[0, "x"], new.loc[1, "rooms"], new.loc[2, "day"] = np.nan, "attic", None
    for name, frame in {"rows": rows, "new": new, "late": late}.items():
        frame.to_parquet(folder / f"{name}.parquet")
    runs = {name: train(name, rows, folder / name) for name in RUNS}
    cli.task(["update", f"--run={folder}/updated", f"--input={folder}/late.parquet"])
    expected = {name: answers(run, name, new) for name, run in runs.items()}

    estimators = fitted_estimators(rows)
    (folder / "estimators.pkl").write_bytes(pickle.dumps(estimators))
    expected["estimators"] = estimator_answers(estimators, new)
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        freeze(Path(scratch))
        archive.add(scratch, ".", filter=anonymous)
