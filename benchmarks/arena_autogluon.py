"""Give AutoGluon the wall time that each run of arena.py took with seed 0, and compare the errors.

    python benchmarks/arena_autogluon.py DATA WORK [TABLE ...]

Run it after arena.py, from an environment of its own:
`pip install "autogluon.tabular[lightgbm,catboost,xgboost,fastai]" pyarrow`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

METRICS = {"auc": ("binary", "roc_auc"), "rmse": ("regression", "root_mean_squared_error")}


def measure(case, data, seconds):
    rows = pd.read_parquet(data / "arena" / f"{case.Index}.parquet")
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("string"), "category"))
    is_test, (kind, metric) = rows.pop("fold") == 0, METRICS[case.metric]
    with tempfile.TemporaryDirectory() as folder:
        start, model = time.perf_counter(), TabularPredictor(case.label, kind, metric, folder, 0)
        # Its trial of stacking would take a quarter of so short a time, and learn nothing more.
        model.fit(
            rows[~is_test],
            time_limit=seconds,
            presets="best_quality",
            dynamic_stacking=False,
            num_stack_levels=0,
        )
        score = model.evaluate(rows[is_test])[metric]
    return {"seconds": time.perf_counter() - start, "error": (kind == "binary") - score}


def main(data, work, tables):
    cases, results = pd.read_csv(data / "arena/tables.csv", index_col="table"), {}
    (work / "autogluon").mkdir(exist_ok=True)
    for case in cases.loc[tables or cases.index].itertuples():
        ours = json.loads((work / "through_the_pipeline" / f"{case.Index}.0.json").read_text())
        if not (kept := work / "autogluon" / f"{case.Index}.json").exists():
            kept.write_text(json.dumps(measure(case, data, ours["seconds"])))
        theirs = json.loads(kept.read_text())
        results[case.Index] = theirs | {"ours over it": ours["error"] / theirs["error"]}
    table = pd.DataFrame.from_dict(results, orient="index")
    ratios = table["ours over it"]
    print(table.to_string(float_format="{:.4g}".format))
    print(
        f"Mean {np.exp(np.log(ratios).mean()):.3f}. Ahead on {(ratios < 1).sum()} of {len(ratios)}."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
