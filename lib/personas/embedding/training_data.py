"""Supply the rows that a method learns from.

Spark and the estimators differ only in where these rows come from.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from personas.config import Settings
from personas.embedding import pair_rules, performance
from personas.embedding.batches import pack_pairs
from personas.embedding.mining import BatchPlan, Draw, by_shard, in_order
from personas.embedding.progress import Trained
from personas.features.blocks import Blocks
from personas.tasks.examples import Examples, Validation
from personas.tasks.not_run import NotRun

Pack = Callable[[Examples], np.ndarray]  # from rows to what the network needs of each


_WATCHED_ROWS = 1_000


@dataclass(frozen=True)
class Large:
    """Describe a table that has too many rows for a sample to stand for them."""

    blocks: Blocks
    has_strong_members: bool  # which have learnt from all of the rows
    network: int | None  # its position in the pool, if it is one of those
    unused: tuple[int, ...] = ()  # the features that those do without


class TrainingData(ABC):
    @property
    @abstractmethod
    def train(self) -> Examples:
        """Return the train rows, or as many of them as the driver may hold."""

    @property
    @abstractmethod
    def validation(self) -> Validation | None:
        """Return the validation rows. A small table of costs is learnt from whole, and has none."""

    @property
    @abstractmethod
    def known(self) -> Examples:
        """Train rows, which need have no features."""

    @property
    def reference(self) -> Examples:
        """Return the rows on which the single best is chosen."""
        return self.known

    @property
    def weights(self) -> np.ndarray | None:
        """Return the members' weights in the ensemble, if fitting the pool has settled them."""
        return None

    @property
    def encoders(self) -> dict[str, Trained]:
        """Return any encoders that have learnt from these rows already, and need not again."""
        return {}

    @property
    def not_run(self) -> NotRun | None:
        """Return what filled the gaps of a performance table, if those are runs never made."""
        return None

    @property
    def is_built_in(self) -> bool:
        """Tell whether every member is built in, and so can be left idle if it has no weight."""
        return False

    @property
    def large(self) -> Large | None:
        return None

    @property
    def hidden(self) -> tuple[int, ...]:
        """Return the features that neither the encoder nor the base model's trees may see.

        They are the parts of a date that would mislead about later rows, and the columns with an
        order to keep, along which the neighbours' correction must not vary.
        """
        return ()

    def all_rows(self, pack: Pack) -> np.ndarray:
        """Return every train row, packed and in random order, or as many as memory allows."""
        return pack(self.train)

    @abstractmethod
    def pairs(self, pack: Pack) -> tuple[Generator[np.ndarray, None, None], int]:
        """Return shards of pairs without end, and the number of different pairs."""

    @abstractmethod
    def validation_pairs(self, pack: Pack) -> np.ndarray:
        """Return one shard, positive or negative as train pairs would be."""

    @abstractmethod
    def batches(self, pack: Pack, columns: int) -> tuple[Draw, int]:
        """Return a way to draw a plan's batches, and the number of rows that it draws from.

        The first `columns` of a packed row are the encoder's inputs.
        """

    def parallel_map(self, work: Callable[[Any], Any], parts: Sequence[Any]) -> Iterable[Any]:
        """Work like `map`, on whatever workers there are."""
        return map(work, parts)

    @property
    def tuning(self) -> Examples:
        return self.validation.tuning if self.validation else self.train[:_WATCHED_ROWS]


@dataclass
class InMemory(TrainingData):
    rows: Examples
    held_out: Validation | None
    settings: Settings
    formula: str  # of the performance vectors
    member_weights: np.ndarray | None = None
    has_only_built_in: bool = False
    gaps: NotRun | None = None
    unseen: tuple[int, ...] = ()

    @property
    def hidden(self) -> tuple[int, ...]:
        return self.unseen

    @property
    def not_run(self) -> NotRun | None:
        return self.gaps

    @property
    def weights(self) -> np.ndarray | None:
        return self.member_weights

    @property
    def is_built_in(self) -> bool:
        return self.has_only_built_in

    @property
    def train(self) -> Examples:
        return self.rows

    @property
    def validation(self) -> Validation | None:
        return self.held_out

    @property
    def known(self) -> Examples:
        return self.rows

    def pairs(self, pack: Pack) -> tuple[Generator[np.ndarray, None, None], int]:
        shard = self._paired(self.rows, pack)
        return (each for each in repeat(shard)), len(shard)

    def validation_pairs(self, pack: Pack) -> np.ndarray:
        return self._paired(self.tuning, pack)

    def batches(self, pack: Pack, columns: int) -> tuple[Draw, int]:
        values = pack(self.rows)

        def draw(plan: BatchPlan) -> Iterator[np.ndarray]:
            members = plan.members(values[:, :columns], np.arange(len(values)))
            for _, shard in by_shard(members):
                yield values[in_order(shard, plan.size)]

        return draw, len(values)

    def _paired(self, rows: Examples, pack: Pack) -> np.ndarray:
        bounds = rows.label.min(), rows.label.max()
        vectors = performance.vectors(
            self.formula, rows.errors, rows.label, bounds, rows.errors.mean()
        )
        pairs, positive = pair_rules.draw_pairs(
            vectors, rows.features, self.settings.pairs, self.settings.seed
        )
        left, right = pack(rows)[pairs.T]
        return pack_pairs(left, right, positive, 1 / np.bincount(pairs.ravel())[pairs])
