"""List the columns that moved each row most, with their values as the user would write them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.ingest.cells import date_text
from personas.ingest.schema import Column

COLUMN_TYPE = pa.list_(
    pa.struct({"column": pa.string(), "value": pa.string(), "effect": pa.float64()})
)
_LONGEST_VALUE = 100
_REASONS_STATED, _LEAST_SHARE = 4, 0.02  # of all effects together


def largest(
    effects: np.ndarray,
    count: int,
    inputs: InputRecord,
    decoder: Decoder,
    features: np.ndarray,
    raw: pd.DataFrame,
) -> list[list[dict[str, Any]]]:
    """Return so many reasons for each row."""
    order = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :count]
    texts, names = np.empty(order.shape, object), np.array(inputs.sources, object)
    for at in np.unique(order):
        rows = (order == at).any(axis=1)
        texts[order == at] = _cells(names[at], inputs, decoder, features[rows], raw[rows])
    parts = names[order].tolist(), texts.tolist(), np.take_along_axis(effects, order, 1).tolist()
    return [
        [{"column": c, "value": v, "effect": e} for c, v, e in zip(*row, strict=True)]
        for row in zip(*parts, strict=True)
    ]


def _cells(
    name: str, inputs: InputRecord, decoder: Decoder, features: np.ndarray, raw: pd.DataFrame
) -> list[str | None]:
    """Return a column's values as text. An empty cell and an array have none.

    They are the raw cells, or what the features tell of them for a run's own rows.
    """
    column = inputs.table.column(name)
    if column.element is not None:
        return [None] * len(features)
    if column.slot in raw:
        return [None if pd.isna(each) else _written(each, column) for each in raw[column.slot]]
    at = next(at for at, each in enumerate(decoder.encoding.features) if each.column.name == name)
    return [None if np.isnan(v) else decoder.text(at, v) for v in decoder.values(features, at)]


def _written(value: Any, column: Column) -> str:
    if column.kind == "category":
        return str(value).strip()[:_LONGEST_VALUE]
    if column.kind == "date" and np.isfinite(value):
        return date_text(value)
    return f"{value:.15g}"


def statement(subject: str, estimate: float, reasons: pd.DataFrame, is_probability: bool) -> str:
    """Word an estimate and its main reasons for the person whose row it is.

    `subject` says what is estimated, and `reasons` has the effect of every column, largest first.
    """
    average = estimate - reasons["effect"].sum()

    def amount(value: float) -> str:
        return f"{value:.1%}" if is_probability else f"{float(f'{value:.4g}'):,.10g}"

    def reason(column: str, value: str | None, effect: float) -> str:
        size = (
            f"{100 * abs(effect):.1f} percentage points" if is_probability else amount(abs(effect))
        )
        named = column if value is None else f"{column} being {value}"
        return f"- {named} {'raises' if effect > 0 else 'lowers'} it by {size}."

    said = f"{subject} is {amount(estimate)}, against an average of {amount(average)}."
    main = reasons[reasons["effect"].abs() > _LEAST_SHARE * reasons["effect"].abs().sum()]
    lines = [reason(*each) for each in main[:_REASONS_STATED].itertuples(index=False)]
    return "\n".join([said + " The main reasons are:" * bool(lines), *lines])
