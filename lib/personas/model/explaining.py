"""Follow one row through a model, and put what happens to it into an `Explanation`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from personas.features.decoding import Decoder
from personas.model.explanation import Explanation
from personas.model.predictor import Predictor
from personas.neighbours.neighbourhoods import Neighbourhoods
from personas.reasons import wording
from personas.segments.cards import number

_COLUMNS_NAMED = 3
_TRIED_QUANTILES = [0.1, 0.3, 0.5, 0.7, 0.9]


@dataclass(frozen=True)
class Row:
    id: str
    split: str
    key: int | None  # if it may be among its own neighbours
    features: np.ndarray
    raw: pd.DataFrame


@dataclass(frozen=True)
class Case:
    predictor: Predictor
    row: Row
    label: str = ""  # its name

    @property
    def decoder(self) -> Decoder:
        assert self.predictor.decoder
        return self.predictor.decoder

    @cached_property
    def predictions(self) -> np.ndarray | None:
        """Return the row's predictions. A new row of a performance table has no results yet."""
        is_known = self.predictor.selector.space.task.has_predictions or self.row.split != "new"
        return self.predictor.predictions(self.row.features, self.row.raw) if is_known else None

    @cached_property
    def near(self) -> Neighbourhoods:
        return next(self.predictor.selector.look_up(self.row.features, self.predictions))

    @cached_property
    def chosen(self) -> dict[str, Any]:
        return dict(self.predictor.select(self.row.features, self.row.raw).to_dict("records")[0])

    @cached_property
    def reasons(self) -> pd.DataFrame | None:
        """Return the effect of every column, if the predictor has been asked for reasons."""
        found = self.chosen.get("reasons")
        return pd.DataFrame(found).astype({"value": object}) if isinstance(found, list) else None

    @cached_property
    def keys(self) -> pd.Index:
        """Return the keys of its neighbours, nearest first."""
        return pd.Index(np.asarray(self.near.indexed.keys)[self.near.neighbours.positions[0]])

    def explained(
        self, version: str, description: str, known: pd.DataFrame, features: np.ndarray
    ) -> Explanation:
        """Put the explanation together.

        `known` has some neighbours' `row_id`, `key` and `label`, and `features` the rest.
        """
        novelty, rule = self.predictor.selector.novelty, self.predictor.selector.policy.pick
        algorithms = self._algorithms()
        neighbours = self._neighbours(known)
        influence = self._influence()
        expected = algorithms["expected_error"]
        pick = self.chosen["algorithm"] or expected.index[0]
        beyond = np.array(novelty.watched, int)[novelty.out_of_range(self.row.features)[0]]
        labels, contest = neighbours["label"], self._contest(pick, expected)
        return Explanation(
            row_id=self.row.id,
            split=self.row.split,
            model=version,
            algorithm=self.chosen["algorithm"],
            reason=(
                f"It was picked by the rule {rule.rule}, among {rule.k} neighbours."
                if rule
                else "Validation showed no gain from selection, so every row gets the single best."
            ),
            margin=float(expected.drop(pick).iloc[0] - expected[pick]),
            algorithms=algorithms,
            neighbours=neighbours,
            values=self._values(features, neighbours.index),
            persona=int(self.chosen["persona"]),
            description=description,
            distance=self.chosen["remoteness"],
            unusual=bool(self.chosen["unusual"]),
            out_of_range=list(map(self.decoder.title, beyond)),
            estimate=self.chosen["estimate"],
            influence=self._shares(influence),
            reasons=self.reasons,
            statement=self._statement(),
            summary=f"{self._likeness(influence, labels)} {contest}",
            own_summary=f"{self._likeness(influence, labels[:0])} {contest}",
            estimate_from=self.chosen.get("estimate_from", self.chosen["estimate"]),
        )

    def _shares(self, on_neighbours: pd.Series) -> dict[str, float]:
        """Return each column's share of the effects, or else of the choice of neighbours."""
        if self.reasons is None:
            return dict(on_neighbours.rename(self.decoder.title))
        sizes = self.reasons.set_index("column")["effect"].abs()
        return dict(sizes / (sizes.sum() or 1))

    def _statement(self) -> str:
        if self.reasons is None:
            return ""
        estimate, positive = self.chosen["estimate"], self.predictor.decision_rule.positive
        if not (classes := self.predictor.inputs.classes):
            return wording.statement(f"The estimate of {self.label}", estimate, self.reasons, False)
        name = estimate if positive is None else classes[positive]
        subject = (
            f"The decision is {self.label} = {estimate}. The probability of {self.label} = {name}"
        )
        return wording.statement(subject, self.chosen["probabilities"][name], self.reasons, True)

    def _algorithms(self) -> pd.DataFrame:
        policy, task = self.predictor.selector.policy, self.predictor.selector.space.task
        columns = {"expected_error": self.near.expected_errors(policy.pick, policy)[0]}
        if self.predictions is not None:
            columns["prediction" if task.has_predictions else "value"] = task.shown(
                self.predictions[0]
            )
        table = pd.DataFrame(columns, pd.Index(self.predictor.pool.names, name="algorithm"))
        return table.iloc[self.near.ranking(policy.pick, policy)[0]]

    def _neighbours(self, known: pd.DataFrame) -> pd.DataFrame:
        places, found = self.keys.get_indexer(known["key"]), self.near.neighbours
        best = self.near.indexed.errors[found.positions[0, places]].argmin(axis=1)
        columns = {
            "distance": np.sqrt(found.distances[0, places], dtype=float)
            / self.predictor.selector.novelty.mean,
            "label": known["label"].to_numpy(),
            "best_algorithm": np.array(self.predictor.pool.names)[best],
        }
        return pd.DataFrame(columns, pd.Index(known["row_id"]))

    def _values(self, features: np.ndarray, ids: pd.Index) -> pd.DataFrame:
        decoder, rows = self.decoder, np.vstack([self.row.features, features])
        cells = {
            decoder.title(at): [decoder.text(at, value) for value in decoder.values(rows, at)]
            for at, feature in enumerate(decoder.encoding.features)
            if feature.part == "value"
        }
        return pd.DataFrame(cells, ["this row", *ids]).T

    def _influence(self) -> pd.Series:
        """Measure how far other values of each column would move the row, by its first feature."""
        space, near, width = self.predictor.selector.space, self.near, self.row.features.shape[1]
        edges = (
            space.inputs.binning.edges[:width]
            if space.inputs.binning
            else np.tile(_TRIED_QUANTILES, (width, 1))
        )
        others = np.quantile(edges, _TRIED_QUANTILES, axis=1, method="nearest")
        expected = near.placed.expected.repeat(len(others), axis=0)
        predictions = (
            None if near.predictions is None else near.predictions.repeat(len(others), axis=0)
        )

        def moved(at: int) -> float:
            varied = np.where(np.arange(width) == at, others, near.features).astype(np.float32)
            embedded = space.join(space.parts(varied, expected, predictions))
            return float(np.linalg.norm(embedded - near.placed.embedding, axis=1).mean())

        titles = list(map(self.decoder.title, range(width)))
        distances = (
            pd.Series(map(moved, range(width))).groupby(list(map(titles.index, titles))).sum()
        )
        return distances.sort_values(ascending=False, kind="stable") / (distances.sum() or 1)

    def _likeness(self, influence: pd.Series, labels: pd.Series) -> str:
        decoder, features = self.decoder, self.row.features
        telling = ", ".join(
            f"{decoder.title(at)} ({decoder.text(at, decoder.values(features, at)[0])})"
            for at in influence.index[:_COLUMNS_NAMED]
        )
        said = f"Its neighbours are chiefly the rows that are like it in {telling}"
        if labels.empty or not self.predictor.selector.space.task.has_predictions:
            return f"{said}."
        if self.predictor.inputs.classes:
            counts = (f"{rows} turned out {name!r}" for name, rows in labels.value_counts().items())
            return f"{said}; of the {len(labels)} nearest, {' and '.join(counts)}."
        spread = f"{number(labels.min(), 4)} to {number(labels.max(), 4)}"
        return f"{said}; the {len(labels)} nearest turned out {spread}."

    def _contest(self, pick: str, expected: pd.Series) -> str:
        selector, runner_up = self.predictor.selector, expected.drop(pick).index[0]
        is_ahead = selector.policy.pick and expected[pick] <= expected[runner_up]
        claim = (
            f"Among them {pick} should do better than"
            if is_ahead
            else f"The rule puts {pick} before"
        )
        ours, theirs = number(expected[pick]), number(expected[runner_up])
        figures = f"{ours} against {theirs}"
        if ours == theirs:
            claim, figures = f"{pick} is the pick, though it should do about as well as", ours
        estimate = self.chosen["estimate"]
        shown = estimate if isinstance(estimate, str | None) else number(estimate, 4)
        return (
            f"{claim} {runner_up}, with an expected {selector.space.task.words[0]} of {figures}. "
            f"The estimate is {shown}."
        )
