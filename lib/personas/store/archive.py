"""Fitted parts as a JSON tree and a few plain files. Neither names a module of this package.

Arrays, tables, the index and boosted trees have formats of their own. Only scikit-learn's and the
user's estimators are pickled.
"""

import dataclasses
import io
import json
import pickle
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle  # also takes classes that were defined in a notebook
import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from personas.analysis.rivals import Average, ErrorForest, RawNeighbours, Refitted, Stack
from personas.analysis.tuned_boosting import TunedBoosting
from personas.embedding.encoder import Binning, Encoder
from personas.features.blocks import Blocks
from personas.features.decoding import Decoder
from personas.features.encoding import Encoding
from personas.features.inputs import InputRecord
from personas.features.schema import Column
from personas.pool.algorithms import Pool
from personas.pool.classifiers import Classifier
from personas.pool.custom import FittedModel
from personas.pool.forest import Forest
from personas.pool.labelled import PoolRows
from personas.pool.oblivious import ObliviousTrees
from personas.pool.preparation import Preparation
from personas.pool.regressors import Regressor
from personas.selection.anchor import Anchor
from personas.selection.budget import Budgeting, Offers
from personas.selection.class_anchor import ClassAnchor
from personas.selection.corrector import Corrector
from personas.selection.cost_anchor import CostAnchor
from personas.selection.decision import Decision
from personas.selection.descriptions import Among, Between, Description, Topic
from personas.selection.duels import Duels
from personas.selection.holdout import Holdout
from personas.selection.monitor import Monitor
from personas.selection.neighbourhoods import IndexedRows
from personas.selection.neighbours import NeighbourIndex
from personas.selection.novelty import Novelty
from personas.selection.overlay import Overlay
from personas.selection.personas import Personas, Profiler
from personas.selection.rules import NeighbourRule, Policy
from personas.selection.schedules import Scheduler
from personas.selection.selector import Selector
from personas.selection.space import EncoderInputs, Space
from personas.tasks.examples import Baseline
from personas.tasks.losses import LOSSES, Correction
from personas.tasks.task import TASKS

# These names and their fields are the format. A class may move, and a new field needs a default.
KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Column, Encoding, InputRecord, Decoder, Blocks, Holdout),
        *(Pool, PoolRows, Regressor, Classifier, Preparation, FittedModel, Forest, ObliviousTrees),
        *(Space, EncoderInputs, Baseline, Binning, Encoder, Anchor, ClassAnchor, CostAnchor),
        *(Selector, IndexedRows, Policy, Novelty, Decision),
        *(Budgeting, Offers, NeighbourRule, Monitor, Scheduler, Duels),
        *(Overlay, Corrector),
        *(Personas, Profiler, Description, Between, Among, Topic),
        *(RawNeighbours, ErrorForest, Average, Stack, Refitted, TunedBoosting),
        Correction,
        *TASKS.values(),
        *LOSSES.values(),
    )
}


def pack(value: Any, files: dict[str, bytes], name: str = "part") -> Any:
    """The tree. The files that it names are added to `files`, each called after its field."""
    kind = type(value).__name__
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is list:
        return [pack(each, files, name) for each in value]
    if type(value) is tuple:
        return {"tuple": pack(list(value), files, name)}
    if type(value) is dict:
        return {"items": pack(list(map(list, value.items())), files, name)}
    if KINDS.get(kind) is type(value):
        if isinstance(value, BaseModel):
            return {"kind": kind, "record": value.model_dump(mode="json")}
        names = (field.name for field in dataclasses.fields(value))
        return {"kind": kind, "fields": {at: pack(getattr(value, at), files, at) for at in names}}
    suffix, content = _write(value)
    earlier = sum(file.split(".")[0].split("-")[0] == name for file in files)
    files[file := f"{name}{f'-{earlier + 1}' if earlier else ''}.{suffix}"] = content
    return {"file": file}


def unpack(tree: Any, load: Callable[[str], Any]) -> Any:
    """`load` gives what a file holds, by its name."""
    match tree:
        case list():
            return [unpack(each, load) for each in tree]
        case {"tuple": items}:
            return tuple(unpack(items, load))
        case {"items": items}:
            return dict(unpack(items, load))
        case {"kind": kind, "record": record}:
            return KINDS[kind].model_validate(record)
        case {"kind": kind, "fields": fields}:
            return KINDS[kind](**{name: unpack(each, load) for name, each in fields.items()})
        case {"file": file}:
            return load(file)
    return tree


def dumps(value: Any) -> bytes:
    """The tree and its files in one."""
    files: dict[str, bytes] = {}
    files["tree.json"] = json.dumps(pack(value, files)).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def loads(content: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        tree = json.loads(archive.read("tree.json"))
        return unpack(tree, lambda name: read(name, archive.read(name)))


def read(name: str, content: bytes) -> Any:
    match name.rpartition(".")[2]:
        case "npy":
            return np.load(io.BytesIO(content))
        case "arrow":
            return pa.ipc.open_stream(content).read_all()
        case "faiss":
            return NeighbourIndex.from_bytes(content)
        case "lightgbm":
            from lightgbm import Booster

            return Booster(model_str=content.decode())
        case "cbm":
            return _catboost_model(content)
    return pickle.loads(content)


def _catboost_model(content: bytes) -> Any:
    """Through a file. From bytes, CatBoost forgets its loss and would give a Poisson rate's log."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    has_classes = len(CatBoostRegressor().load_model(blob=content).classes_) > 0
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        return (CatBoostClassifier if has_classes else CatBoostRegressor)().load_model(file.name)


def _write(value: Any) -> tuple[str, bytes]:
    buffer, kind = io.BytesIO(), f"{type(value).__module__}.{type(value).__name__}"
    if isinstance(value, np.ndarray):
        np.save(buffer, value, allow_pickle=False)
        return "npy", buffer.getvalue()
    if isinstance(value, pa.Table):
        with pa.ipc.new_stream(buffer, value.schema) as stream:
            stream.write(value)
        return "arrow", buffer.getvalue()
    if isinstance(value, NeighbourIndex):
        return "faiss", value.to_bytes()
    if kind == "lightgbm.basic.Booster":
        return "lightgbm", value.model_to_string().encode()
    if kind in ("catboost.core.CatBoostRegressor", "catboost.core.CatBoostClassifier"):
        with tempfile.TemporaryDirectory() as folder:
            value.save_model(f"{folder}/model")
            return "cbm", Path(folder, "model").read_bytes()
    return "pkl", cloudpickle.dumps(value)
