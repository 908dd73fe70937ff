"""Define `paper`, the method of Tyrrell, Bergman, Jones and Beel (2020).

1. Every algorithm is scored on every row, and a row's errors become its performance vector.
2. Two rows are a positive pair if those vectors are close, and a negative pair if they are far.
3. A Siamese network sees only the features, and learns from the pairs by a contrastive loss.
4. A new row is embedded, and its nearest train rows vote for their best algorithm.

The stages `score`, `normalize` and `pairs` do the first two steps, for `TrainingData` to hand on.
"""

import numpy as np

from personas.config import SpaceWeights
from personas.embedding.progress import Checkpoint
from personas.embedding.training_data import TrainingData
from personas.methods import pair_learning
from personas.methods.method import Learnt, Method
from personas.methods.trial import Trial
from personas.neighbours.policy import Policy
from personas.neighbours.space import EncoderInputs, Space, whitened_axes
from personas.tasks.examples import Examples


class Paper(Method):
    learns_from_pairs = True
    rules = ("vote", "mean_error", "weighted")
    training_defaults = pair_learning.TRAINING_DEFAULTS | {"layers": [40, 20, 20, 8]}

    def fit_space(self, data: TrainingData, checkpoint: Checkpoint | None = None) -> Learnt:
        """Train the network on the pairs, and stop early on pairs of validation rows."""
        inputs = EncoderInputs(self.task.single_best(data.reference), sees_predictions=False)

        def pack(rows: Examples) -> np.ndarray:
            return inputs.of(rows.features, None).astype(np.float32)

        trained = pair_learning.learn(self, data, pack, data.validation_pairs(pack), checkpoint)
        axes = whitened_axes(inputs.of(data.train.features, None))
        space = Space(self.task, inputs, trained.encoder, base_model=None, feature_axes=axes)
        weights = self.settings.train.space or SpaceWeights()
        facts = trained.facts() | {"space": weights.model_dump()}
        return pair_learning.scaled(space, weights, data.train), facts

    def settle_policy(self, trial: Trial, space: Space) -> Policy:
        """Take the k whose vote does best. As published, it may lose to the single best."""
        options = self.neighbour_rules(space, self.settings.select.rule or "vote")
        tunes, rows = ~trial.validation.calibrates, trial.validation.tuning
        losses = [rows.mean(trial.pick_losses(rule)[tunes]) for rule in options]
        return trial.policy.but(pick=options[np.argmin(losses)])
