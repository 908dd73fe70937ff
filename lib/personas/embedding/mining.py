"""Say which rows make up each batch of a round of training. Spark and memory draw by the same plan.

Every row has a priority for every batch, and a batch is the rows with the lowest. For a random
batch that is a hash. For a mined one it is the distance to a centre in the current embedding.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from personas.embedding.encoder import Encoder

BATCH_ROWS = 1_536
SHARD_BATCHES = 20  # a file for each would be read more slowly than a GPU learns

_SURPLUS = 1.25  # the limits come from a sample, and should still let a whole batch through
_GRAIN = 1e-4  # squared distances are rounded to this, and equal ones go by the hash
_CHUNK_ROWS = 10_000


@dataclass(frozen=True)
class EncoderSpec:
    """Hold what one encoder learns. With several targets, each turn takes the next."""

    targets: list[int]  # by their place after the inputs
    unseen: tuple[int, ...] = ()  # the inputs that it does without
    sharpness: float = 1  # the scale of the embedding when training starts


@dataclass(frozen=True)
class BatchPlan:
    """Say which rows go into each batch of a round.

    Batches come in turns: a random one for all encoders, then a mined one for each.
    """

    encoders: list[Encoder]
    centres: list[np.ndarray]  # by encoder, one for each turn
    salts: np.ndarray  # by batch
    size: int  # of a batch
    limits: np.ndarray | float = np.inf  # by batch: a row with a higher priority is not in it

    @classmethod
    def draw(
        cls,
        encoders: list[Encoder],
        sample: np.ndarray,
        population: int,
        turns: int,
        seed: list[int],
    ) -> "BatchPlan":
        """Plan a round of batches, with random rows as the centres of the mined ones.

        `sample` has the inputs of some of the `population` rows that batches are drawn from.
        """
        rng = np.random.default_rng(seed)
        centres = [each.embed(sample[rng.integers(len(sample), size=turns)]) for each in encoders]
        salts = rng.integers(2**63, size=turns * (1 + len(encoders)), dtype=np.uint64)
        plan = cls(encoders, centres, salts * 2 + 1, min(BATCH_ROWS, population))
        if (share := _SURPLUS * BATCH_ROWS / population) >= 1:
            return plan
        return replace(
            plan,
            limits=np.quantile(plan._priorities(sample, np.arange(len(sample))), share, axis=0),
        )

    def __len__(self) -> int:
        return len(self.salts)

    def members(self, inputs: np.ndarray, keys: np.ndarray) -> pd.DataFrame:
        """Return `key`, `batch` and `priority` for each row in each batch that may take it.

        The index is the row's position among these.
        """
        parts = []
        for start in range(0, len(keys), _CHUNK_ROWS):
            own = keys[start : start + _CHUNK_ROWS]
            priorities = self._priorities(inputs[start : start + _CHUNK_ROWS], own)
            row, batch = np.nonzero(priorities <= self.limits)
            found = {"key": own[row], "batch": batch, "priority": priorities[row, batch]}
            parts.append(pd.DataFrame(found, start + row))
        return pd.concat(parts)

    def _priorities(self, inputs: np.ndarray, keys: np.ndarray) -> np.ndarray:
        hashed = pd.util.hash_array(keys)[:, None] * self.salts / 2.0**64
        priorities = hashed.reshape(len(keys), -1, 1 + len(self.encoders))
        for at, (encoder, centres) in enumerate(zip(self.encoders, self.centres, strict=True), 1):
            embedded = encoder.embed(inputs)
            lengths = np.square(embedded).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
            priorities[..., at] += np.rint((lengths - 2 * embedded @ centres.T) / _GRAIN)
        return np.asarray(hashed)


Draw = Callable[[BatchPlan], Iterable[np.ndarray]]  # yields its batches in order, a shard at a time


def by_shard(members: pd.DataFrame) -> Iterator[tuple[int, pd.DataFrame]]:
    return iter(members.groupby(members["batch"].to_numpy() // SHARD_BATCHES))


def in_order(members: pd.DataFrame, size: int) -> np.ndarray:
    """Return each batch's rows, by the index of `members`. A batch that falls short starts again.

    The first are its queries: in a mined batch, the most central.
    """
    ranked = members.sort_values(["priority", "key"])
    return np.array([np.resize(batch.index, size) for _, batch in ranked.groupby("batch")])
