"""Predict later rows of real tables, beside one LightGBM that has learnt from the same rows.

    python benchmarks/later.py DATA WORK [CASE ...]

DATA holds the public tables (see docs/benchmarks.md). A case is a small dated table, of which the
latest tenth is predicted, or `flats_YEAR`, which learns up to the end of that year and predicts the
next six months. `large.py` has the large tables, and describes the outside model.
"""

import json
import sys
from pathlib import Path

import pandas as pd

import personas
from large import Case, judged, outside_model
from walk import TABLES, dated_table

CASES = ["bikes", "appliances", "king-county", "metro", *(f"flats_{y}" for y in range(2019, 2026))]


def case_named(name, data):
    if name in TABLES:
        rows, (_, label, time, *_) = dated_table(name, data), TABLES[name]
        start, end = rows[time].quantile(0.9), pd.Timestamp.max
    else:
        rows, label, time = pd.read_parquet(data / "large/flats.parquet"), "resale_price", "month"
        start = pd.Timestamp(int(name.removeprefix("flats_")) + 1, 1, 1)
        end = start + pd.DateOffset(months=6)
    rows = rows.assign(key=range(len(rows)))
    later = rows[rows[time].between(start, end, "left")]
    return Case(rows[rows[time] < start], later, label, time, has_classes=False)


def measure(name, data, work):
    if not (file := work / f"{name}.json").exists():
        case = case_named(name, data)
        run = personas.run(
            case.train, label=case.label, id="key", time=case.time, output=work / name
        )
        file.write_text(json.dumps(judged(run, case) | {"LightGBM's": outside_model(case)["loss"]}))
    found = json.loads(file.read_text())
    found["ratio"] = found["loss"] / found["LightGBM's"]
    return {key: found[key] for key in ("loss", "LightGBM's", "ratio", "coverage")}


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    results = {name: measure(name, data, work) for name in sys.argv[3:] or CASES}
    print(pd.DataFrame(results).T.to_string(float_format="{:.5g}".format))
