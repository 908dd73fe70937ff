"""Everything that reads format 2: its records, its pickles, and the constants that it left out.

Its pickles name classes that are gone. Each is read as an `Old`, and then made into today's.
"""

import io
import json
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib import resources
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from personas.config import OwnRegressor
from personas.embedding.encoder import Binning, Encoder
from personas.errors import RunError
from personas.features.blocks import Blocks
from personas.features.decoding import Decoder
from personas.features.encoding import Encoding, Feature
from personas.features.inputs import InputRecord
from personas.features.schema import Column, Schema
from personas.pool.algorithms import Pool
from personas.pool.custom import FittedModel
from personas.pool.forest import Forest
from personas.pool.labelled import PoolRows
from personas.pool.preparation import Preparation
from personas.pool.regressors import Regressor
from personas.selection.anchor import Anchor
from personas.selection.cost_anchor import CostAnchor
from personas.selection.decision import Decision
from personas.selection.holdout import Holdout
from personas.selection.neighbourhoods import IndexedRows
from personas.selection.neighbours import NeighbourIndex
from personas.selection.novelty import Novelty
from personas.selection.personas import Personas, Profiler
from personas.selection.rules import NeighbourRule, Policy
from personas.selection.selector import Selector
from personas.selection.space import EncoderInputs, Space
from personas.store.files import StoredFile
from personas.tasks.examples import Baseline
from personas.tasks.losses import AbsoluteError
from personas.tasks.task import PerformanceTable, Regression

_MODULES = (
    "anchor clusters cost_anchor encoder encoding examples familiar holdout index inputs own pool "
    "regressors rules schema selector space wording"
)
_LEARNT_KEYS = 200_000
_RULE: Any = {"floor": 0.01, "anchor_share": 0.55}
_FEATURE: Any = {"overshoot": 0.5}
_NOVELTY: Any = {"nearest": 5, "range_margin": 0.25}


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """A stage recorded only those settings that were not that release's defaults."""
    defaults = json.loads(
        resources.files(__package__).joinpath("format2_defaults.json").read_text()
    )
    defaults |= {"pool_needs": {"rows": True, "columns": []}}
    for stage in record["stages"].values():
        used = stage["settings"] = _leaves(defaults) | _leaves(stage["settings"])
        used["train.space"] = (
            used["train.space"]
            if used["train.space"] is None
            else ({"learnt": 1, "anchor": 0, "features": 0} | used["train.space"])
        )
        used["pool.regressors"] = {
            name: OwnRegressor(**each).model_dump()
            for name, each in used["pool.regressors"].items()
        }
    index = record["stages"].get("index")
    noted = {index["model"]: index["files"][f"models/{index['model']}/model.json"]} if index else {}
    return record | {"manifests": noted}


def _leaves(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in tree.items():
        key = prefix + name
        is_section = key in ("pairs.features", "pairs.performance") or not (
            "." in key or key == "pool_needs"
        )
        found |= (
            _leaves(value, f"{key}.") if is_section and isinstance(value, dict) else {key: value}
        )
    return found


def part(name: str) -> tuple[str, Callable[[bytes], Any]]:
    """The file in which a stage left this, and how to read it."""
    return f"work/{'wording' if name == 'decoder' else name}.pkl", _read_part


def _read_part(content: bytes) -> Any:
    value = _loads(content)
    return input_record(value) if isinstance(value, str) else value


def input_record(content: bytes | str) -> InputRecord:
    record = json.loads(content)
    for feature in record["encoding"]["features"]:
        feature |= _FEATURE
    return InputRecord.model_validate(record)


def model_record(facts: dict[str, Any], manifest: StoredFile) -> dict[str, Any]:
    try:
        learnt = StoredFile(
            manifest.location.replace("/model.json", "/learnt.npy"), facts["files"]["learnt.npy"]
        )
        standing = [facts["algorithms"][at] for at in facts["policy"]["standing"]]
    except (LookupError, TypeError) as error:
        raise RunError(f"{manifest.location} is damaged; restore it, or train again") from error
    every = len(np.load(io.BytesIO(learnt.read()))) < _LEARNT_KEYS
    return facts | {"standing": standing, "learnt_every_key": every}


def model(
    facts: dict[str, Any], parts: dict[str, StoredFile], load: Callable[[str], Any]
) -> tuple[Pool, Selector]:
    arrays = dict(np.load(io.BytesIO(parts["encoder.npz"].read())))
    layers = range(sum(name.startswith("weight") for name in arrays))
    weights, biases = ([arrays[f"{name}{at}"] for at in layers] for name in ("weight", "bias"))
    view = {
        "method": facts["method"],
        "baseline": Baseline(**facts["baseline"]),
        "binning": Binning(arrays["edges"]) if "edges" in arrays else None,
        "costs": facts["costs"],
    }
    encoder = Encoder(weights, biases, arrays.get("curves"))
    anchor = _loads(parts["anchor.pkl"].read())
    selector = _selector(
        _space(view, encoder, anchor, arrays["whitening"], arrays["scales"]),
        load("index.faiss"),
        IndexedRows(**{name: load(f"{name}.npy") for name in ("errors", "leftover", "keys")}),
        facts["policy"],
        _loads(parts["personas.pkl"].read()),
        facts["familiar"],
    )
    return _pool(_loads(parts["regressors.pkl"].read())), selector


class Old:
    """An object of a class that is gone, with the attributes that it had."""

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
    """Users call `pickle.load` themselves, so the names that it asks for must be importable."""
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


def _loads(content: bytes) -> Any:
    return upgraded(_Unpickler(io.BytesIO(content)).load())


def _space(
    view: dict[str, Any], encoder: Encoder, anchor: Any, whitening: np.ndarray, scales: np.ndarray
) -> Space:
    task = (PerformanceTable if view["costs"] else Regression)(AbsoluteError())
    informed = view["method"] == "informed"
    inputs = EncoderInputs(view["baseline"], informed, view["binning"], informed)
    return Space(task, inputs, encoder, anchor, whitening, tuple(scales.tolist()), anchor_reach=2)


def _selector(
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
    profiler = Profiler(min(64, max(len(memory.errors) // 20, 3)), 0.1 * space.baseline.scale)
    return Selector(
        space,
        index,
        memory,
        Policy(**policy | rules, least_reach=0.01),
        Personas(profiler, **personas) if personas else None,
        Novelty(**familiar | _NOVELTY),
        Decision("blend" if rules["blend"] else "personas" if rules["pick"] else "single_best"),
    )


def _forests(models: list[Any]) -> list[Any]:
    return [Forest.of(each) if hasattr(each, "estimators_") else each for each in models]


def _pool(models: dict[str, Any]) -> Pool:
    """The user's own regressors were pipelines, which may have begun by choosing columns."""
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
    return Preparation(means, numbers, one_hot if discrete else None, tuple(discrete))


def _pool_rows(level_counts: list[int], **rows: Any) -> PoolRows:
    """Regressors tell only categories from the rest."""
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
    **{kind.__name__: kind for kind in (Baseline, Binning, Encoder, NeighbourIndex)},
    **dict.fromkeys(["View", "Policy", "Ballot", "Familiar"], dict),
    "Feature": lambda **fields: Feature(**fields | _FEATURE),
    "Wording": Decoder,
    "Holdout": _holdout,
    "Given": FittedModel,
    "BuiltIn": _built_in,
    "Pool": lambda models, **_: _pool(models),
    "PoolRows": _pool_rows,
    "Anchor": lambda second_models, **rest: Anchor(**rest, second_models=_forests(second_models)),
    "CostAnchor": lambda forests, **rest: CostAnchor(
        **rest, forests=_forests(forests), carried=1e-3
    ),
    "Personas": lambda from_features, **rest: (
        rest | {"from_features": _forests([from_features])[0]}
    ),
    "Memory": IndexedRows,
    "Space": _space,
    "Selector": _selector,
}
