"""Keep a sample of validation rows unencoded, so that an earlier model can be tried on it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.features.classes import positions_among
from personas.features.inputs import InputRecord
from personas.ingest import ids
from personas.ingest.levels import as_learnt
from personas.ingest.schema import Column, plain
from personas.model.predictor import Predictor, estimates
from personas.tasks.not_run import MOST_WEIGHT, NotRun
from personas.tasks.probabilities import over_all_classes
from personas.tasks.task import Classification, Task


@dataclass(frozen=True)
class Holdout:
    keys: np.ndarray
    label: np.ndarray
    parsed: pa.Table  # its columns are called by kind and title
    raw: pa.Table  # by name
    answers: tuple[str, ...]
    weight: np.ndarray | None = None
    ids: pa.Table | None = None  # with --id, one column of them as text

    def mean(self, losses: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        weight = None if self.weight is None else self.weight[rows]
        return float(np.average(losses[rows], weights=weight))

    def can_try(self, inputs: InputRecord) -> bool:
        """Tell whether every column that such a model needs is here."""
        titles = {f"{column.kind} {column.title}" for column in inputs.needed}
        raw = {column.name for column in inputs.raw}
        return titles <= set(self.parsed.column_names) and raw <= set(self.raw.column_names)

    def cells(self, columns: Iterable[Column]) -> pa.Table:
        """Return the cells under their slots."""
        return pa.table({c.slot: self.parsed[f"{c.kind} {c.title}"] for c in columns})

    def keys_for(self, inputs: InputRecord) -> np.ndarray:
        """Return the keys by which a model with these inputs would remember the rows."""
        if inputs.id and self.ids is not None:
            return ids.row_keys(self.ids["row_id"], inputs.ids_are_numbers)
        if inputs.identity is None or inputs.id:
            return self.keys
        own = inputs.table.only(inputs.identity)
        return ids.row_keys(ids.content_ids(own.content_hash(self.cells(own.columns))), False)

    def filled(self, not_run: NotRun, inputs: InputRecord, has_scores: bool) -> "Holdout":
        """Return the same rows with an estimate for each result that was never run."""
        given, answers = self.raw.to_pandas(), list(self.answers)
        features = inputs.encoding.transform(self.cells(inputs.encoding.columns))
        chances = given[inputs.propensity].to_numpy() if inputs.propensity else None
        results = not_run.filled(features, given[answers].to_numpy(float), chances, MOST_WEIGHT)
        given[answers] = results
        best = results.max(axis=1) if has_scores else results.min(axis=1)
        return replace(self, label=best, raw=pa.Table.from_pandas(given, preserve_index=False))

    def losses(
        self, predictor: Predictor, task: Task, penalties: Mapping[str, float]
    ) -> np.ndarray:
        """Return each row's loss under this task, with the price of its algorithm."""
        inputs, given = predictor.inputs, self.raw.to_pandas()
        cells = self.cells(inputs.encoding.columns)
        parsed = dict(zip(cells.column_names, cells.columns, strict=True))
        raw = pd.DataFrame({c.slot: given[c.name] for c in inputs.raw}, range(len(self.label)))
        for each in (each for each in inputs.encoding.features if each.levels):
            parsed[each.column.slot] = as_learnt(plain(parsed[each.column.slot]), each.levels)
        served = predictor.serve(inputs.encoding.transform(pa.table(parsed)), raw)
        estimate, names = estimates(served), predictor.pool.names
        charged = predictor.charges(served, penalties)
        if not task.has_predictions:
            every = pd.Index(self.answers).union(names)
            results = given[list(self.answers)].reindex(columns=every).to_numpy()
            chosen = every.get_indexer(names)[
                np.concatenate([np.asarray(each.source) for each in served])
            ]
            return np.asarray(
                task.errors(results, self.label)[np.arange(len(chosen)), chosen] + charged
            )
        if isinstance(task, Classification):
            known = positions_among(inputs.classes, task.classes)
            estimate = over_all_classes(estimate, known, len(task.classes))
        losses = np.ma.masked_invalid(task.loss(self.label, estimate))
        return np.asarray(losses.filled(losses.max()) + charged)
