"""Hold a fitted member of the pool: its preparation, its model, and how its answers are read."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from personas.pool.in_time.level import Level
from personas.pool.in_time.outlook import Outlook
from personas.pool.named_columns import NamedColumns
from personas.pool.preparation import Preparation, PreparedModel
from personas.pool.teaching import ask, class_positions
from personas.tasks.losses import Correction
from personas.tasks.probabilities import DOUBT, over_all_classes, with_doubt


@dataclass(frozen=True)
class Regressor(PreparedModel):
    preparation: Preparation | NamedColumns
    estimator: Any
    label_mean: float = 0
    label_scale: float = 1
    positions: list[int] | None = None
    lowest: float | None = None  # under a loss that allows no prediction below it
    outlook: Outlook = field(default_factory=Outlook)

    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray:
        values = ask(self.estimator, "predict", prepared).ravel()
        values = values * self.label_scale + self.label_mean
        return values if self.lowest is None else values.clip(self.lowest)

    def corrected(self, by: Correction) -> "Regressor":
        return replace(self, label_mean=self.label_mean + by.shift, lowest=by.floor)


@dataclass(frozen=True)
class Classifier(PreparedModel):
    preparation: Preparation | NamedColumns
    estimator: Any
    known: np.ndarray  # the positions of the classes that it has met
    classes: int
    doubt: float
    positions: list[int] | None = None
    taught: tuple[Any, ...] = ()  # what it calls the `known`, if not 0, 1 and so on
    outlook: Outlook = field(default_factory=Outlook)

    def predict_prepared(self, prepared: np.ndarray) -> np.ndarray:
        return probabilities(
            self.estimator, prepared, self.known, self.classes, self.doubt, self.taught
        )

    def corrected(self, by: Correction) -> "Classifier":
        return self


@dataclass(frozen=True)
class Bag:
    """Average the models of the folds, each of which has not seen its own."""

    models: list[Regressor | Classifier]

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(np.mean([model.predict(features) for model in self.models], axis=0))


def outlook_of(member: Any) -> Outlook:
    """Return how any member treats time. One of the user's gets the rows as they are."""
    if isinstance(member, Bag):
        return member.models[0].outlook
    return member.outlook if isinstance(member, PreparedModel) else Outlook()


def with_level(member: Any, level: Level, updated: Level | None) -> Any:
    """Return the member with these levels, if it follows one at all."""
    if not outlook_of(member).level:
        return member
    if isinstance(member, Bag):
        return Bag([with_level(each, level, updated) for each in member.models])
    return replace(member, outlook=replace(member.outlook, level=level, updated_level=updated))


def doubt_after(rows: int) -> float:
    """Return the probability that a classifier keeps back for what so many rows never showed."""
    return max(1 / (rows + 1), DOUBT)


def probabilities(
    model: Any,
    inputs: Any,
    known: np.ndarray,
    classes: int,
    doubt: float = DOUBT,
    taught: tuple[Any, ...] = (),
) -> np.ndarray:
    """Return all classes' probabilities. The model has met those `known`, and may only name one."""
    given = ask(model, "predict_proba" if hasattr(model, "predict_proba") else "predict", inputs)
    if hasattr(model, "fit") and not hasattr(model, "predict_proba"):
        names = taught or tuple(getattr(model, "classes_", range(len(known))))
        given = np.eye(len(known))[class_positions(given.ravel(), names)]
    return with_doubt(over_all_classes(given, known, classes), doubt)
