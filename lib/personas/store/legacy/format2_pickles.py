"""Read the pickles of format 2, and supply the constants that they left out.

They name classes that are gone. Each is read as an `Old`, and then made into today's.
"""

import io
import pickle
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from personas.embedding.encoder import Binning, Encoder
from personas.ensemble.decision import Decision
from personas.features.blocks import Blocks
from personas.features.decoding import Decoder
from personas.features.encoding import Encoding, Feature
from personas.features.inputs import InputRecord
from personas.ingest.schema import Column, Schema
from personas.model.selector import Selector
from personas.monitoring.holdout import Holdout
from personas.neighbours.index import NeighbourIndex
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.novelty import Novelty
from personas.neighbours.rules import NeighbourRule
from personas.neighbours.space import EncoderInputs, Space
from personas.pool.custom import FittedModel
from personas.pool.fitted import Regressor
from personas.pool.forest import Forest
from personas.pool.labelled import PoolRows
from personas.pool.pool import Pool
from personas.pool.preparation import Preparation
from personas.segments.personas import Personas, Profiler
from personas.store.legacy import format3
from personas.store.stored_names import KINDS
from personas.tasks.examples import SingleBest
from personas.tasks.losses import AbsoluteError
from personas.tasks.task import PerformanceTable, Regression

_MODULES = (
    "anchor clusters cost_anchor encoder encoding examples familiar holdout index inputs own pool "
    "regressors rules schema selector space wording"
)
_RULE: Any = {"floor": 0.01, "base_share": 0.55}
_NOVELTY: Any = {"nearest": 5, "range_margin": 0.25}


class Old:
    """Stand for an object of a class that is gone, with the attributes that it had."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("__dict__", state))  # pydantic nests them


def upgraded(value: Any) -> Any:
    if type(value) is dict:
        return {key: upgraded(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(upgraded, value))
    if isinstance(value, Old):
        return _UPGRADES[type(value).__name__](**upgraded(vars(value)))
    return value


def stand_in_for_modules() -> None:
    """Register stand-ins for the modules that format 2's pickles name.

    Users call `pickle.load` themselves, so the names that it asks for must be importable.
    """
    for name in (f"personas.method.{module}" for module in _MODULES.split()):
        module = sys.modules[name] = ModuleType(name)
        vars(module).update({kind: _old_class(kind) for kind in _UPGRADES})


@cache
def _old_class(name: str) -> type:
    return type(name, (Old,), {})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_ours = module.startswith("personas.method.")
        return _old_class(name) if is_ours else super().find_class(module, name)


def loads(content: bytes) -> Any:
    return upgraded(_Unpickler(io.BytesIO(content)).load())


def space(
    view: dict[str, Any],
    encoder: Encoder,
    anchor: Any,
    whitening: np.ndarray,
    scales: np.ndarray,
) -> Space:
    task = (PerformanceTable if view["costs"] else Regression)(AbsoluteError())
    informed = view["method"] == "informed"
    inputs = EncoderInputs(view["baseline"], informed, view["binning"], informed)
    return Space(task, inputs, encoder, anchor, whitening, tuple(scales.tolist()), base_limit=2)


def selector(
    space: Space,
    index: NeighbourIndex,
    memory: IndexedRows,
    policy: dict[str, Any],
    personas: dict[str, Any] | None,
    familiar: dict[str, Any],
) -> Selector:
    rules: Any = {
        key: policy[key] and NeighbourRule(**policy[key] | _RULE) for key in ("pick", "blend")
    }
    profiler = Profiler(min(64, max(len(memory.errors) // 20, 3)), 0.1 * space.single_best.scale)
    return Selector(
        space,
        index,
        memory,
        KINDS["Policy"].build(policy | rules | {"least_reach": 0.01}),
        Personas(profiler, **personas) if personas else None,
        Novelty(**familiar | _NOVELTY),
        Decision("blend" if rules["blend"] else "personas" if rules["pick"] else "single_best"),
    )


def _forests(models: list[Any]) -> list[Any]:
    return [Forest.of(each) if hasattr(each, "estimators_") else each for each in models]


def pool(models: dict[str, Any]) -> Pool:
    """Convert the pool of a format 2 model.

    The user's own regressors were pipelines, which may have begun by choosing columns.
    """
    for name, each in models.items():
        if not isinstance(each, Regressor | FittedModel):
            *chooser, prepare, estimator = (step for _, step in each.steps)
            positions = chooser[0].transformers[0][2] if chooser else None
            models[name] = Regressor(_preparation(prepare), estimator, positions=positions)
    return Pool(models)


def _built_in(regressor_: Any, transformer_: Any, **unused: Any) -> Regressor:
    (_, prepare), (_, estimator) = regressor_.steps
    return Regressor(
        _preparation(prepare), estimator, transformer_.mean_[0], transformer_.scale_[0]
    )


def _preparation(prepare: Any) -> Preparation:
    if isinstance(prepare, Old):
        return Preparation(vars(prepare)["means_"])
    (_, numbers, _), (_, one_hot, discrete), *_ = prepare.steps[-1][1].transformers_
    means = numbers.steps.pop(0)[1].means_
    return format3.preparation(means, numbers, one_hot, tuple(discrete))


def _pool_rows(level_counts: list[int], **rows: Any) -> PoolRows:
    """Convert the rows of a format 2 pool. Regressors tell only categories from the rest."""
    others = tuple(at for at, count in enumerate(level_counts) if not count)
    levels = {at: count for at, count in enumerate(level_counts) if count}
    return PoolRows(**rows, blocks=Blocks(others, (), levels))


def _holdout(parsed: dict[tuple[str, str], Any], raw: Any, **rest: Any) -> Holdout:
    named = {f"{kind} {title}": cells for (title, kind), cells in parsed.items()}
    return Holdout(
        **rest, parsed=pa.table(named), raw=pa.Table.from_pandas(raw, preserve_index=False)
    )


_UPGRADES: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (Column, Schema, Encoding, InputRecord)},
    **{kind.__name__: kind for kind in (Binning, Encoder)},
    "NeighbourIndex": lambda index, **_: NeighbourIndex(index),
    "Baseline": SingleBest,
    **dict.fromkeys(["View", "Policy", "Ballot", "Familiar"], dict),
    "Feature": Feature,
    "Wording": Decoder,
    "Holdout": _holdout,
    "Given": FittedModel,
    "BuiltIn": _built_in,
    "Pool": lambda models, **_: pool(models),
    "PoolRows": _pool_rows,
    "Anchor": lambda second_models, **rest: KINDS["Anchor"].build(
        rest | {"second_models": _forests(second_models)}
    ),
    "CostAnchor": lambda forests, **rest: KINDS["CostAnchor"].build(
        rest | {"forests": _forests(forests), "carried": 1e-3}
    ),
    "Personas": lambda from_features, **rest: (
        rest | {"from_features": _forests([from_features])[0]}
    ),
    "Memory": lambda **fields: KINDS["IndexedRows"].build(fields),
    "Space": space,
    "Selector": selector,
}
