"""Markdown tables from the result files of accuracy.py. Every figure is a mean over seeds."""

import json
from pathlib import Path

import pandas as pd

METHODS = ("informed", "route", "paper")
# Heading, the variant whose run is read, and the selector in its metrics.
LINES = [
    ("`paper`", "paper", "personas"),
    ("Neighbours on raw features", "informed", "raw_neighbours"),
    ("Error forest", "informed", "error_forest"),
    ("**`route`**", "route", "personas"),
    ("Stack, snapped", "informed", "stack_snapped"),
    ("**`informed` pick**", "informed", "personas"),
    ("Plain average", "informed", "average"),
    ("Refitted CatBoost", "informed", "refitted_catboost"),
    ("Tuned boosting", "informed", "tuned_boosting"),
    ("Stack, free", "informed", "stack_free"),
    ("**`blend`**", "informed", "blend"),
    ("Best constant", "informed", "constant"),
    ("**`estimate`**", "informed", "estimate"),
    ("Oracle", "informed", "oracle"),
]


def print_tables(folder: Path) -> None:
    records = []
    for file in sorted(folder.glob("*.json")):
        case, seed, variant = file.stem.split(".")
        for selector, figures in json.loads(file.read_text())["metrics"].items():
            records.append(dict(figures, case=case, seed=seed, variant=variant, selector=selector))
    results = pd.DataFrame(records)
    cases = list(results["case"].unique())

    def line(heading, variant, selector, figure, pattern, how="mean"):
        rows = results[(results["variant"] == variant) & (results["selector"] == selector)]
        values = rows.groupby("case")[figure].agg(how)
        return [heading, *(pattern(values[case]) if case in values else "" for case in cases)]

    def percent(share):
        return f"{100 * share:.1f}"

    mae = "{:.5g}".format
    show(
        "Percent below the single best",
        cases,
        [
            *(line(*each, "reduction", percent) for each in LINES),
            line("Coverage, %", "informed", "estimate", "coverage", percent),
            line("Seeds", "informed", "personas", "seed", str, "count"),
        ],
    )
    absolute = [("Single best", "informed", "single_best"), *LINES]
    show("Loss", cases, [line(*each, "loss", mae) for each in absolute])
    ours = [each for each in LINES if each[2] == "personas"]
    show("Gap closed", cases, [line(*each, "gap_closed", "{:.2f}".format) for each in ours])
    show(
        "Lowest upper end of the reduction's interval",
        cases,
        [line(*each, "reduction_high", percent, "min") for each in ours],
    )

    results["case"] += ", seed " + results["seed"]
    ablations = [name for name in results["variant"].unique() if name not in METHODS]
    cases = list(results[results["variant"].isin(ablations)]["case"].unique())
    show(
        "Ablation",
        cases,
        [
            line(f"{variant}: {selector}", variant, selector, "reduction", percent)
            for variant in [*METHODS, *ablations]
            for selector in ("personas", "blend", "mean_error_k128")
        ],
    )


def show(title, columns, lines):
    print(f"\n{title}\n")
    for cells in [["", *columns], ["---"] * (len(columns) + 1), *lines]:
        if any(cells[1:]):
            print(f"| {' | '.join(cells)} |")
