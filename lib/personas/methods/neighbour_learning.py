"""Learn a space through its neighbours. `informed` does, and so does `route` on a number."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from personas import caps
from personas.base_models.classes import ClassBaseModel
from personas.base_models.ensemble import Ensemble
from personas.base_models.numbers import NumberBaseModel
from personas.config import SpaceWeights, Training, TrainSettings
from personas.embedding.batches import RowBatch, pack_rows
from personas.embedding.mining import EncoderSpec
from personas.embedding.progress import Checkpoint, Trained
from personas.embedding.training_data import TrainingData
from personas.features.ranges import shared_range
from personas.methods.method import Facts, Method, training_settings
from personas.neighbours.index import NeighbourIndex, Neighbours
from personas.neighbours.space import EncoderInputs, Space, whitened_axes
from personas.tasks.examples import Examples, SingleBest

log = logging.getLogger(__name__)

TRAINING_DEFAULTS = {"layers": [128, 32], "min_steps": 800, "learning_rate": 0.01}
JUDGED_ROWS = 5_000

_WATCHED_ROWS = 1_536
_ROWS_A_STEP, _FEWEST_STEPS = 10, 160
_SPANS, _SLOW_SHARE = 8, 0.05  # of a column's variance that lies between the spans of time
_FOR_PAIRS = ("epochs", "batch_pairs", "margin", "pair_weight")


@dataclass(frozen=True)
class Targets:
    """Say what neighbours should predict, and which encoders compete to find such neighbours."""

    of: Callable[[Examples, bool], np.ndarray]  # from rows, and whether they are train rows
    encoders: dict[str, EncoderSpec]  # one is called `labels`


@dataclass(frozen=True)
class Candidate:
    """Hold a trained space, and what it finds for the validation rows by which it is judged."""

    space: Space
    embedding: np.ndarray
    neighbours: Neighbours
    facts: Facts


def space_weights(method: Method) -> SpaceWeights:
    return method.settings.train.space or SpaceWeights()


def sample_of(data: TrainingData) -> Examples:
    return data.train[: caps.ENCODER_SAMPLE_ROWS]


def untrained_space(
    method: Method,
    train: Examples,
    single_best: SingleBest,
    base_model: Ensemble | NumberBaseModel | ClassBaseModel | None,
) -> Space:
    """Return a space that lacks only its encoder."""
    inputs = EncoderInputs(single_best, method.sees_predictions).binned(train)
    space = Space(
        method.task, inputs, None, base_model, whitened_axes(inputs.of(train.features, None))
    )
    centre = float(np.median(train.label))
    return replace(space, label_centre=centre, label_range=shared_range(train.label))


def learn(
    method: Method,
    data: TrainingData,
    space: Space,
    targets: Targets,
    checkpoint: Checkpoint | None,
) -> dict[str, Trained]:
    """Train each of the encoders. Forward in time, one more does without the slow columns."""
    if data.encoders:
        return data.encoders
    if not space_weights(method).learnt:
        return {"nothing": Trained(None, [], "cpu")}
    from personas.embedding.losses import scoring_rule  # these import torch
    from personas.embedding.neighbour_training import Rows, train_on_neighbours
    from personas.embedding.trainer import Runtime, choose_device

    settings, sample, specs = method.settings, sample_of(data), dict(targets.encoders)
    for key in _FOR_PAIRS:
        if getattr(settings.train, key) != getattr(TrainSettings(), key):
            log.warning(f"train.{key} has no effect on method {settings.method}")
    runtime = Runtime(choose_device(settings.device), settings.seed, checkpoint)
    specs = {name: replace(spec, unseen=data.hidden) for name, spec in specs.items()}
    if settings.data.time:
        slow = slow_columns(space.inputs.of(sample.features, None), sample.block)
        if also := sorted(set(slow) - set(data.hidden)):
            unseen = (*data.hidden, *also)
            specs["labels without slow columns"] = replace(specs["labels"], unseen=unseen)
    starts = product(range(2, settings.train.encoders + 1), specs.items())
    specs |= {f"{name}, start {number}": spec for number, (name, spec) in starts}

    pack = partial(_pack, space, targets, float(sample.weight.mean()))
    columns = sample.features.shape[1]
    draw, population = data.batches(pack, columns)
    watched = pack(data.tuning[:_WATCHED_ROWS], is_train=False)
    rows = Rows(draw, population, pack(sample), watched, columns, scoring_rule(method.task.loss))
    trained = train_on_neighbours(rows, [*specs.values()], training_on(method, population), runtime)
    return dict(zip(specs, trained, strict=True))


def candidates(
    method: Method,
    space: Space,
    encoders: dict[str, Trained],
    train: tuple[Examples, np.ndarray],
    judged: tuple[Examples, np.ndarray],
) -> dict[str, Candidate]:
    """Look up the judged rows in each encoder's space. Rows come with the base model's estimate."""
    (known, known_estimate), (asked, asked_estimate) = train, judged
    k, weights, found = min(max(method.settings.select.k), len(known)), space_weights(method), {}
    for name, trained in encoders.items():
        own = replace(space, encoder=trained.encoder, weighs_by_distance=bool(trained.encoder))
        parts = own.parts(known.features, known_estimate)
        own = own.weighted(weights, parts)
        embedding = own.join(own.parts(asked.features, asked_estimate))
        neighbours = NeighbourIndex.exact(own.join(parts)).search_quickly(embedding, k)
        facts = {"trained_on": name, "space": weights.model_dump(), **trained.facts()}
        found[name] = Candidate(own, embedding, neighbours, facts)
    return found


def training_on(method: Method, rows: int) -> Training:
    """Return the settings for training on so many rows.

    A small table is learnt sooner, so it gets fewer steps unless the user set their number.
    """
    training = training_settings(method)
    if method.settings.train.min_steps:
        return training
    steps = min(max(rows // _ROWS_A_STEP, _FEWEST_STEPS), training.min_steps)
    return training.model_copy(update={"min_steps": steps})


def slow_columns(inputs: np.ndarray, period: np.ndarray) -> tuple[int, ...]:
    """Return the columns that drift with time.

    Through them an encoder can learn the date by heart.
    """
    span = pd.qcut(period, _SPANS, labels=False, duplicates="drop")
    between = pd.DataFrame(inputs).groupby(span).transform("mean").var(ddof=0).to_numpy()
    is_slow = between > _SLOW_SHARE * inputs.var(axis=0)
    return () if is_slow.all() else tuple(np.flatnonzero(is_slow).tolist())


def _pack(
    space: Space, targets: Targets, mean_weight: float, rows: Examples, is_train: bool = True
) -> np.ndarray:
    cells = pd.DataFrame(np.column_stack([rows.features, rows.label]))
    batch = RowBatch(
        inputs=space.inputs.of(rows.features, None),
        targets=targets.of(rows, is_train),
        weight=rows.weight / mean_weight,
        block=rows.block,
        content=pd.util.hash_pandas_object(cells, index=False).to_numpy(),
    )
    return pack_rows(batch)
