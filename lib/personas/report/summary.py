"""Plain tables for the terminal, and the one that ends a run."""

import pandas as pd

from personas.analysis.metrics import RIVALS


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def summarise(metrics: pd.DataFrame, heading: str, verdict: str, fell_back: bool) -> str:
    rows = metrics.set_index("selector")
    wanted = ["single_best", "personas", "blend", *RIVALS, "oracle"]
    lines = [f"{'':18}{heading:>11}{'reduction':>11}{'95% interval':>20}{'picks best':>12}"]
    for name, row in rows.loc[[name for name in wanted if name in rows.index]].iterrows():
        interval = f"{row.reduction_low:.1%} to {row.reduction_high:.1%}"
        accuracy = "" if pd.isna(row.accuracy) else f"{row.accuracy:.1%}"
        line = f"{name:18}{row.mae:>11.5g}{row.reduction:>11.1%}{interval:>20}{accuracy:>12}"
        lines.append(line.rstrip())
    if "blend" in rows.index:
        lines.append(f"\nThe interval covers {rows.at['blend', 'coverage']:.1%} of the test rows.")
    if fell_back:
        lines.append("\nValidation showed no gain, so picks fall back to the single best model.")
    return "\n".join([*lines, "", verdict])
