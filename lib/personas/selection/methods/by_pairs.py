"""Training on the paper's pairs, with its contrastive loss."""

from abc import abstractmethod
from contextlib import closing
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np

from personas.config import SpaceWeights
from personas.selection.cost_anchor import CostAnchor
from personas.selection.methods.base import Checkpoint, Method
from personas.selection.space import EncoderInputs, Space
from personas.selection.training_data import Ends, TrainingData
from personas.tasks.examples import Baseline, Examples

_WEIGHED_ROWS = 100_000


class ByPairs(Method):
    weights: ClassVar[SpaceWeights] = SpaceWeights()

    @abstractmethod
    def inputs(self, train: Examples, baseline: Baseline) -> EncoderInputs:
        """What the network sees."""

    @abstractmethod
    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        """What it predicts from each row's embedding, beside its pair loss."""

    @abstractmethod
    def watched(self, data: TrainingData, ends: Ends) -> np.ndarray:
        """The shard on which its training is stopped."""

    def fit_anchor(self, train: Examples, baseline: Baseline) -> CostAnchor | None:
        return None

    def fit_space(
        self, data: TrainingData, checkpoint: Checkpoint | None = None
    ) -> tuple[Space, dict[str, Any]]:
        from personas.embedding.trainer import train_encoder

        train, baseline = data.train, self.task.baseline(data.reference)
        inputs, targets = self.inputs(train, baseline), self.targets(train[:1], baseline).shape[1]

        def ends(rows: Examples) -> np.ndarray:
            return np.hstack(
                [inputs.of(rows.features, None), self.targets(rows, baseline)], dtype=np.float32
            )

        shards, pairs = data.pairs(ends)
        watched = self.watched(data, ends)
        how = self.resume(checkpoint)
        with closing(shards):
            encoder, history = train_encoder(shards, pairs, watched, targets, self.training, *how)
        anchor = self.fit_anchor(train, baseline) if self.settings.train.anchor else None
        space = Space(
            self.task, inputs, encoder, anchor, self.feature_axes(inputs.of(train.features, None))
        )
        weights = self.settings.train.space or self.weights
        weighed = train.features[:_WEIGHED_ROWS]
        space = space.weighted(weights, space.parts(weighed, space.expect(weighed, None)))
        facts = {"device": how[0].type, "steps": history[-1].step, "space": weights.model_dump()}
        return space, facts | {"history": list(map(asdict, history))}
