"""Training through the neighbours, on batches mined from the embedding."""

import logging
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from personas.config import SpaceWeights, TrainSettings
from personas.embedding.batches import Lesson
from personas.selection.methods.base import Checkpoint, Method
from personas.selection.space import EncoderInputs, Space
from personas.selection.training_data import TrainingData
from personas.tasks.examples import Baseline, Examples

log = logging.getLogger(__name__)

Targets = Callable[[Examples, bool], np.ndarray]  # from rows, and whether they are train rows

_SAMPLE_ROWS, _WATCHED_ROWS = 50_000, 1_536
_ROWS_A_STEP, _FEWEST_STEPS = 10, 160
_STRETCHES, _SLOW_SHARE = 8, 0.05  # of a column's variance that lies between the stretches
_EXACT_IN_FLOAT32 = 2**24
_FOR_PAIRS = ("epochs", "batch_pairs", "margin", "pair_weight")


class ByNeighbours(Method):
    usual: ClassVar[dict[str, Any]] = {"layers": [128, 32], "min_steps": 800, "learning_rate": 0.01}

    @abstractmethod
    def fit_anchor(self, train: Examples, baseline: Baseline) -> Any: ...

    @abstractmethod
    def targets(self, space: Space, sample: Examples) -> tuple[Targets, dict[str, Lesson]]:
        """What neighbours should foretell, and what each encoder learns of that."""

    @abstractmethod
    def choose(self, spaces: dict[str, Space], data: TrainingData) -> tuple[Space, dict[str, Any]]:
        """One of the trained spaces, and facts that name it as `trained_on`."""

    @property
    def space_weights(self) -> SpaceWeights:
        return self.settings.train.space or SpaceWeights()

    def fit_space(
        self, data: TrainingData, checkpoint: Checkpoint | None = None
    ) -> tuple[Space, dict[str, Any]]:
        train, baseline = data.train, self.task.baseline(data.reference)
        for key in _FOR_PAIRS:
            if getattr(self.settings.train, key) != getattr(TrainSettings(), key):
                log.warning(f"train.{key} has no effect on method {self.settings.method}")
        log.info(f"Fitting the anchor on {len(train):,} rows")
        anchor = self.fit_anchor(train, baseline)
        inputs = EncoderInputs(baseline, self.sees_predictions).binned(train)
        axes = self.feature_axes(inputs.of(train.features, None))
        space = Space(
            self.task, inputs, None, anchor, axes, label_centre=float(np.median(train.label))
        )

        how, weights = self.resume(checkpoint), self.space_weights
        trained = self._train(data, space, how) if weights.learnt else {"nothing": (None, [])}
        spaces = {
            name: replace(space, encoder=encoder, weighs_by_distance=bool(encoder))
            for name, (encoder, _) in trained.items()
        }
        chosen, facts = self.choose(spaces, data)
        history = list(map(asdict, trained[facts["trained_on"]][1]))
        return chosen, facts | {
            "device": how[0].type,
            "steps": history[-1]["step"] if history else 0,
            "space": weights.model_dump(),
            "history": history,
        }

    def _train(
        self, data: TrainingData, space: Space, how: tuple[Any, int, bytes | None, Any]
    ) -> dict[str, tuple[Any, list[Any]]]:
        from personas.embedding.neighbour_trainer import Rows, train_encoders
        from personas.embedding.objectives import for_loss

        sample, columns = data.train[:_SAMPLE_ROWS], data.train.features.shape[1]
        targets, lessons = self.targets(space, sample)
        if self.settings.data.time and (
            slow := _slow(space.inputs.of(sample.features, None), sample.block)
        ):
            lessons["labels without slow columns"] = replace(lessons["labels"], unseen=slow)
        ends = partial(_training_rows, space, targets, float(sample.weight.mean()))
        draw, population = data.batches(ends, columns)
        watched = ends(data.tuning[:_WATCHED_ROWS], is_train=False)
        rows = Rows(draw, population, ends(sample), watched, columns, for_loss(self.task.loss))
        settings = self.training
        if not self.settings.train.min_steps:  # a small table is learnt sooner
            steps = min(max(population // _ROWS_A_STEP, _FEWEST_STEPS), self.usual["min_steps"])
            settings = settings.model_copy(update={"min_steps": steps})
        trained = train_encoders(rows, list(lessons.values()), settings, *how)
        return dict(zip(lessons, trained, strict=True))


def _slow(inputs: np.ndarray, period: np.ndarray) -> tuple[int, ...]:
    """The columns that drift with time. Through them an encoder can learn the date by heart."""
    stretch = pd.qcut(period, _STRETCHES, labels=False, duplicates="drop")
    between = pd.DataFrame(inputs).groupby(stretch).transform("mean").var(ddof=0).to_numpy()
    is_slow = between > _SLOW_SHARE * inputs.var(axis=0)
    return () if is_slow.all() else tuple(np.flatnonzero(is_slow).tolist())


def _training_rows(
    space: Space, targets: Targets, mean_weight: float, rows: Examples, is_train: bool = True
) -> np.ndarray:
    """As the trainer takes them. A new row would have no neighbour in its block, and no twin."""
    content = pd.DataFrame(np.column_stack([rows.features, rows.label]))
    twins = pd.util.hash_pandas_object(content, index=False).to_numpy()
    tags = (each % _EXACT_IN_FLOAT32 for each in (rows.block, twins))
    parts = [
        space.inputs.of(rows.features, None),
        targets(rows, is_train),
        rows.weight / mean_weight,
    ]
    return np.column_stack([*parts, *tags]).astype(np.float32)
