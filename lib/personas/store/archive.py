"""Store fitted parts as a JSON tree and a few plain files, which name no module of this package.

Arrays, tables, the index and boosted trees have formats of their own. Only scikit-learn's and the
user's estimators are pickled.
"""

import io
import json
import pickle
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle  # also takes classes that were defined in a notebook
import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from personas.neighbours.index import NeighbourIndex
from personas.store import stored_names

_OF_BOOSTERS = {  # by name, so that neither library has to be imported
    "lightgbm.basic.Booster": "lightgbm",
    "catboost.core.CatBoostRegressor": "cbm",
    "catboost.core.CatBoostClassifier": "cbm",
}


Contents = dict[str, Callable[[], bytes]]  # by the name of a file, what makes its bytes


def pack(value: Any, files: Contents, name: str = "part") -> Any:
    """Return the tree, and add the parts that need a file to `files`, each named after its field.

    Their bytes are made later, so that the parts need not all be copied at once.
    """
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is list:
        return [pack(each, files, name) for each in value]
    if type(value) is tuple:
        return {"tuple": pack(list(value), files, name)}
    if type(value) is dict:
        return {"items": pack(list(map(list, value.items())), files, name)}
    if kind := stored_names.OF_CLASS.get(type(value)):
        fields = kind.fields_of(value)
        if isinstance(value, BaseModel):
            return {"kind": kind.name, "record": fields}
        return {"kind": kind.name, "fields": {at: pack(fields[at], files, at) for at in fields}}
    earlier = sum(file.split(".")[0].split("-")[0] == name for file in files)
    suffix = _suffix(value)
    file = f"{name}{f'-{earlier + 1}' if earlier else ''}.{suffix}"
    files[file] = partial(_WRITERS[suffix], value)
    return {"file": file}


def unpack(tree: Any, load: Callable[[str], Any]) -> Any:
    """Rebuild a value from its tree. `load` gives what a file holds, by its name."""
    match tree:
        case list():
            return [unpack(each, load) for each in tree]
        case {"tuple": items}:
            return tuple(unpack(items, load))
        case {"items": items}:
            return dict(unpack(items, load))
        case {"kind": kind, "record": record}:
            return stored_names.KINDS[kind].build(record)
        case {"kind": kind, "fields": fields}:
            return stored_names.KINDS[kind].build({at: unpack(fields[at], load) for at in fields})
        case {"file": file}:
            return load(file)
    return tree


def dumps(value: Any) -> bytes:
    """Put the tree and its files in one zip file."""
    files: Contents = {}
    tree = pack(value, files)
    files["tree.json"] = lambda: json.dumps(tree).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content())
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
    """Use a file. From bytes, CatBoost forgets its loss and would give a Poisson rate's log."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    has_classes = len(CatBoostRegressor().load_model(blob=content).classes_) > 0
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        return (CatBoostClassifier if has_classes else CatBoostRegressor)().load_model(file.name)


def _of_array(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _of_table(table: pa.Table) -> bytes:
    with pa.ipc.new_stream(buffer := io.BytesIO(), table.schema) as stream:
        stream.write(table)
    return buffer.getvalue()


def _of_catboost(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model")
        return Path(folder, "model").read_bytes()


_WRITERS: dict[str, Callable[[Any], bytes]] = {
    "npy": _of_array,
    "arrow": _of_table,
    "faiss": NeighbourIndex.to_bytes,
    "lightgbm": lambda booster: booster.model_to_string().encode(),
    "cbm": _of_catboost,
    "pkl": cloudpickle.dumps,
}


def _suffix(value: Any) -> str:
    for kind, suffix in {np.ndarray: "npy", pa.Table: "arrow", NeighbourIndex: "faiss"}.items():
        if isinstance(value, kind):
            return suffix
    return _OF_BOOSTERS.get(f"{type(value).__module__}.{type(value).__name__}", "pkl")
