"""Describe how a source would be read, without starting a run."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.config import Settings
from personas.engine import Scratch
from personas.features import reading
from personas.features.encoding import Encoding
from personas.features.leaks import rank_columns
from personas.ingest import packing
from personas.ingest.cells import SECONDS_A_DAY
from personas.ingest.schema import Column
from personas.ingest.source import Source
from personas.preparing import labels, prepare
from personas.preparing.dealing import narrow
from personas.preparing.label_screening import find_screen
from personas.preparing.survey import take_survey
from personas.report.summary import aligned

_RANKED_COLUMNS = 20


def inspect(source: Source, settings: Settings, scratch: Scratch) -> str:
    survey = take_survey(source, settings)
    parsed = scratch.stash(reading.parse(source, survey.schema, survey.parser))
    counts = Counter(rows=parsed.count())
    reading.report_losses(source, parsed, set(survey.schema.names))
    labelling = labels.Labelling.of(survey, settings, find_screen(parsed, survey, settings))
    packed = parsed.select("content", *packing.PACKED)
    seen = packed.sample(prepare.encoding_rows(survey.schema), "content")
    seen = packing.unpack(survey.schema, seen)
    encoding = prepare.learn_encoding(seen, survey, counts["rows"], settings)
    ranking = ""
    if survey.label:
        found = narrow(parsed).count_where(labelling.conditions)
        counts["labelled"] = counts["rows"] - found["rows_without_label"]
        label = labelling.label(seen)
        label = (label.dictionary_encode().indices if survey.has_classes else label).to_numpy(False)
        is_known = np.isfinite(label)
        known = seen.filter(is_known), label[is_known]
        prepare.warn_of_leaks(encoding, *known)
        ranking = _ranking(encoding.without_texts, *known, survey.has_classes)

    left_out = survey.left_out | encoding.left_out
    lines = []
    for name in source.names:
        columns = [column for column in survey.schema.columns if column.name == name]
        lines += [_describe(column, seen[column.slot]) for column in columns] or [{"column": name}]
    for line in lines:
        reason = left_out.get(line["column"])
        is_label = line["column"] == survey.label
        line["use"] = "label" if is_label else f"left out: {reason}" if reason else "feature"
    table = pd.DataFrame(lines, columns=["column", "read as", "empty", "values", "use"]).fillna("")
    text = aligned([list(table.columns), *table.to_numpy().tolist()])
    return "\n\n".join(
        filter(None, [text, ranking, _row_counts(counts, len(seen), source, survey.label)])
    )


def _ranking(encoding: Encoding, rows: pa.Table, label: np.ndarray, has_classes: bool) -> str:
    """List the columns that predict the label best, each on its own."""
    if not (scores := rank_columns(encoding, encoding.transform(rows), label, has_classes)):
        return ""
    lines = [[f"{at}.", name, f"{scores[name]:.1%}"] for at, name in enumerate(scores, 1)]
    heading = (
        "How much of the label each column explains alone. Check that those at the top are known "
        "when you predict:"
    )
    return f"{heading}\n{aligned(lines[:_RANKED_COLUMNS])}"


def _describe(column: Column, cells: pa.ChunkedArray) -> dict[str, str]:
    filled = cells.drop_null().to_pandas()
    if filled.empty:
        values = ""
    elif column.kind == "category":
        commonest = filled.value_counts().sort_index().idxmax()
        values = f"{filled.nunique():,} distinct, most often {commonest[:24]!r}"
    elif column.kind == "date":
        ends = np.rint([filled.min() * SECONDS_A_DAY, filled.max() * SECONDS_A_DAY])
        values = " to ".join(np.datetime_as_string(ends.astype("datetime64[s]"), unit="auto"))
    else:
        values = f"{filled.min():.8g} to {filled.max():.8g}, mean {filled.mean():.6g}"
    empty = f"{cells.null_count / len(cells):.1%}"
    return {
        "column": column.title,
        "read as": "text" if column.is_text else column.kind,
        "empty": empty,
        "values": values,
    }


def _row_counts(counts: Counter[str], sampled: int, source: Source, label: str | None) -> str:
    parts = [f"{counts['rows']:,} rows"]
    if label:
        parts.append(f"{counts['rows'] - counts['labelled']:,} without a label")
    parts.append(f"{source.skipped.get('note', 0):,} title, heading or total lines skipped")
    parts.append(f"{source.skipped.get('broken', 0):,} broken lines")
    text = "; ".join(parts) + "."
    if sampled < counts["rows"]:
        text += f" The column figures are from a sample of {sampled:,} rows."
    if label and counts["labelled"] < labels.FEWEST_ROWS:
        text += f" A run needs at least {labels.FEWEST_ROWS} rows with a label."
    return text
