"""Supply a run's tables as training data: bounded samples on the driver, and streams."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from personas import caps
from personas.embedding.batches import pack_pairs
from personas.embedding.mining import Draw
from personas.embedding.pair_rules import Limits
from personas.embedding.pairing import perhaps_paired
from personas.embedding.progress import Trained
from personas.embedding.training_data import Large, Pack, TrainingData
from personas.ingest.packing import bytes_column, matrix
from personas.pool import members
from personas.pool.in_time.choosing import trend_features
from personas.pool.pool import Pool
from personas.store.pair_stream import PairStream
from personas.tasks.examples import Examples, Validation
from personas.tasks.not_run import NotRun
from personas.tasks.task import Task
from personas.training import gaps, streams
from personas.training.context import Context
from personas.training.outlook import time_feature


@dataclass
class RunData(TrainingData):
    context: Context
    kept_encoders: dict[str, Trained] = field(default_factory=dict)

    @cached_property
    def task(self) -> Task:
        return self.context.method.task

    @property
    def width(self) -> int:
        """Count the numbers in a row's features and class probabilities."""
        classes = len(self.context.algorithms) * len(self.context.inputs.classes)
        return int(self.context.current["prepare"]["features"]) + 2 * classes

    def sample(self, most: int, has_features: bool = True) -> Examples:
        train = self.context.table("errors", "train")
        train = train if has_features else train.drop("features")
        return self.task.examples_in(self.context.sample("train", train, most, self.width))

    def with_performance(self, most: int) -> pa.Table:
        """Return some validation rows of the table `errors`, with their `performance`."""
        errors, vectors = (
            self.context.table(name, "validation") for name in ("errors", "performance")
        )
        held = errors.join(vectors.drop("split"), ["row_id"], "inner")
        return self.context.sample("validation", held, most, self.width)

    @cached_property
    def train(self) -> Examples:
        most, large = self.context.settings.train.max_rows, self.large
        needs_few = large and large.has_strong_members and self.context.method.sees_predictions
        return self.sample(min(most, caps.ENCODER_SAMPLE_ROWS) if needs_few else most)

    @cached_property
    def validation(self) -> Validation:
        held = self.context.table("errors", "validation")
        table = self.context.sample("validation", held, caps.VALIDATION_ROWS, self.width)
        # Alternate units, so that a group stays whole and neither half can be empty.
        _, unit = np.unique(table["unit"].to_numpy(), return_inverse=True)
        calibrates = (unit if unit.any() else np.arange(len(unit))) % 2 == 1
        return Validation(self.task.examples_in(table), calibrates)

    @property
    def weights(self) -> np.ndarray | None:
        pool: Pool = self.context.run.part("pool").get()
        return pool.weights

    @property
    def not_run(self) -> NotRun | None:
        return gaps.stored(self.context)

    @property
    def encoders(self) -> dict[str, Trained]:
        return self.kept_encoders

    @property
    def is_built_in(self) -> bool:
        return set(self.context.algorithms) <= set(self.context.settings.built_in)

    @cached_property
    def known(self) -> Examples:
        return self.sample(caps.SINGLE_BEST_ROWS, has_features=False)

    @property
    def reference(self) -> Examples:
        """Return the rows on which the algorithms are ranked.

        With --time or on a large table, only validation rows are scored as new rows will be.
        """
        is_unlike = self.context.settings.data.time or self.context.is_large
        return self.validation.examples if is_unlike else self.known

    @cached_property
    def large(self) -> Large | None:
        context, names = self.context, self.context.algorithms
        if not context.is_large:
            return None
        recipes = members.built_in(context.settings).items()
        strong = {name for name, recipe in recipes if recipe.learn_large and name in names}
        network = names.index("mlp") if "mlp" in strong else None
        blocks, models = context.inputs.encoding.blocks, context.run.part("pool").get().models
        used = next((models[name].positions for name in sorted(strong)), None) or range(
            blocks.width
        )
        unused = tuple(at for at in range(blocks.width) if at not in used)
        return Large(blocks, bool(strong), network, unused)

    @cached_property
    def hidden(self) -> tuple[int, ...]:
        encoding, position = self.context.inputs.encoding, time_feature(self.context)
        outlook = self.context.run.part("pool").get().outlook
        has_chosen = position is None or outlook.position is not None
        of_time = outlook.hidden if has_chosen else trend_features(encoding, position or 0)
        return (*of_time, *encoding.blocks.directions)

    def all_rows(self, pack: Pack) -> np.ndarray:
        context, width = self.context, pack(self.train[:1]).shape[1]
        most = min(context.settings.index.max_rows, caps.NEIGHBOUR_CELLS // width)
        train, count = context.table_to_map("errors", "train"), context.rows_in("train")
        stream, _ = streams.write_rows(
            train, count, most, self._packer(pack), width, context.scratch
        )
        return np.concatenate(list(stream.shards(passes=1)))

    def parallel_map(self, work: Callable[[Any], Any], parts: Sequence[Any]) -> Iterable[Any]:
        return self.context.scratch.parallel_map(work, parts)

    def pairs(self, pack: Pack) -> tuple[Generator[np.ndarray, None, None], int]:
        context, facts = self.context, self.context.current["pairs"]
        stream = PairStream(context.scratch.place(), (2, pack(self.train[:1]).shape[1] + 2))
        paired = perhaps_paired(context.table("errors", "train"), facts, context.settings.seed)
        streams.write_pairs(context.table("pairs"), paired, self._packer(pack), stream)
        return stream.shards(), facts["pairs"]

    def batches(self, pack: Pack, columns: int) -> tuple[Draw, int]:
        context, width = self.context, pack(self.train[:1]).shape[1]
        rows, most = context.rows_in("train"), context.settings.train.max_rows
        train = context.table_to_map("errors", "train")
        miner = streams.Miner.of(train, rows, most, self._packer(pack), context.scratch)
        return partial(miner.batches, columns=columns, width=width), min(rows, most)

    def validation_pairs(self, pack: Pack) -> np.ndarray:
        table = self.with_performance(caps.VALIDATION_PAIRS)
        rows, vectors = pack(self.task.examples_in(table)), matrix(table["performance"])
        rng = np.random.default_rng(self.context.settings.seed)
        left, right = rng.integers(len(rows), size=(2, caps.VALIDATION_PAIRS))
        distance = np.square(vectors[left] - vectors[right]).sum(axis=1)
        limits = Limits(**self.context.current["pairs"]["performance"])
        positive = limits.holds(distance, close=True)
        used = positive | limits.holds(distance, close=False)
        return pack_pairs(rows[left[used]], rows[right[used]], positive[used])

    def _packer(self, pack: Pack) -> streams.Packer:
        shared, task = self.context.scratch.share(pack), self.task
        return lambda batch: bytes_column(shared.get()(task.examples_in(batch)))
