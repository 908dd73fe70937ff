"""Print Table 1 of Tyrrell et al. (2020) for some loans, with `route` and `informed` beside it.

    python benchmarks/paper.py LOANS WORK [--seeds 0 1 2]

LOANS is Lending Club's `loan.csv`, or any table with its columns. All three methods use the
preset `paper`, and so the authors' pool. WORK keeps each seed's run, and a repeat carries on.
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd

import personas
from personas import cli

KS = (3, 5, 16, 32, 128)
COLUMNS = {
    "mlp": "MLP",
    "catboost": "CatBoost",
    "random_forest": "Random forest",
    **{f"vote_k{k}": f"k = {k}" for k in KS},
    "error_forest": "Error forest",
    "oracle": "Oracle",
}
PUBLISHED = pd.DataFrame(
    {
        "MAE": [0.212, 0.236, 0.549, 0.211, 0.201, 0.194, 0.186, 0.180, 0.176, 0.088],
        "Picks the best, %": [34.7, 31.9, 8.5, 41.8, 42.5, 42.8, 43.0, 43.2, 50.0, 100],
    },
    COLUMNS.values(),
)
OURS = ("select.rule=null", "train.layers=null")  # the preset's are the paper's


def metrics_of(method, loans, work, seed):
    """Each method takes over the run of the one before, whose pool and errors still hold."""
    if (kept := work / f"{seed}.{method}.csv").exists():
        return pd.read_csv(kept, index_col="selector")
    run, settings = work / str(seed), [f"seed={seed}", "evaluate.rivals=[error_forest]"]
    settings += [] if method == "paper" else OURS
    start = ["prepare", "--input", loans, "--label", "int_rate", "--output", run]
    start += ["--config", "paper", "--method", method, *(f"--set={each}" for each in settings)]
    stages = ["fit", "score", "normalize", "pairs", "train", "index", "select", "evaluate"]
    shutil.rmtree(run / "models", ignore_errors=True)  # or the new model would meet the old
    for command in (start, *([stage, "--run", run] for stage in stages)):
        if cli.main(list(map(str, command))):
            raise SystemExit(1)
    personas.load(run).frame("metrics").to_csv(kept, index=False)
    return pd.read_csv(kept, index_col="selector")


def table_for(loans, work, seed):
    paper, route, informed = (
        metrics_of(method, loans, work, seed) for method in ("paper", "route", "informed")
    )
    ours = {
        "`route`": route.loc["personas"],
        "`informed`, pick": informed.loc["personas"],
        "`informed`, blend": informed.loc["blend"],
    }
    rows = pd.concat([paper.loc[list(COLUMNS)].rename(COLUMNS), pd.DataFrame(ours).T])
    return pd.DataFrame({"MAE": rows["mae"], "Picks the best, %": 100 * rows["accuracy"]})


def show(title, tables):
    """Print the mean of the tables. Each has its own single best, among its first three rows."""
    gain = sum(1 - each["MAE"] / each["MAE"].iloc[:3].min() for each in tables) / len(tables)
    table = (sum(tables) / len(tables)).assign(**{"Below the single best, %": 100 * gain})
    print(f"\n{title}", table.round(4).to_string(na_rep=""), sep="\n")
    print(f"At k = 128, {gain['k = 128'] / gain['Error forest']:.2f} of the error forest's gain")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("loans", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    tables = [table_for(arguments.loans, arguments.work, seed) for seed in arguments.seeds]
    show("As published, on 2.13 million loans", [PUBLISHED])
    show(f"{arguments.loans.name}, seeds {arguments.seeds}", tables)


if __name__ == "__main__":
    main()
