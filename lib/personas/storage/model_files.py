"""A trained model is one immutable folder, `models/VERSION`. `CURRENT` names the live one."""

import io
import json
import pickle
from dataclasses import asdict
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np

from personas.config import Settings
from personas.errors import RunError
from personas.method.anchor import Anchor
from personas.method.encoder import Binning, Encoder
from personas.method.examples import Baseline
from personas.method.index import NeighbourIndex
from personas.method.inputs import InputRecord
from personas.method.pool import Pool
from personas.method.predictor import Predictor
from personas.method.rules import Memory
from personas.method.selector import Policy, Selector
from personas.method.space import Space, View
from personas.storage import files
from personas.storage.files import StoredFile
from personas.storage.run_folder import FORMAT, check_format

_PICKLED_LIBRARIES = ("scikit-learn", "catboost", "lightgbm", "numpy")


def publish(models: str, predictor: Predictor, settings: Settings, facts: dict[str, Any]) -> str:
    """Write the next version, then point to it. Until that last step, readers get the old one."""
    numbers = [int(name) for name in files.names_in(models) if name.isdigit()]
    name = str(max(numbers, default=0) + 1)
    digests = {
        file: StoredFile.create(f"{models}/{name}/{file}", content).digest
        for file, content in _contents(predictor).items()
    }
    selector = predictor.selector
    record = {
        "format": FORMAT,
        "algorithms": predictor.pool.names,
        "baseline": asdict(selector.space.view.baseline),
        "policy": selector.policy.model_dump(mode="json"),
        **facts,
        "settings": settings.model_dump(mode="json"),
        "libraries": {library: version(library) for library in _PICKLED_LIBRARIES},
        "files": digests,
    }
    files.write(f"{models}/{name}/model.json", json.dumps(record, indent=2).encode())
    files.write(f"{models}/CURRENT", name.encode())
    return name


def current(models: str) -> StoredFile:
    """The manifest of the published model."""
    if not files.exists(f"{models}/CURRENT"):
        raise RunError(f"{models} holds no finished model; run the stages up to index first")
    return manifest(models, files.read(f"{models}/CURRENT").decode().strip())


def manifest(models: str, name: str) -> StoredFile:
    return StoredFile.at(f"{models}/{name}/model.json")


def version_of(manifest_file: StoredFile) -> str:
    return manifest_file.location.split("/")[-2]


@lru_cache(maxsize=1)
def load(manifest_file: StoredFile) -> Predictor:
    """Cached, so that an executor's worker fetches the folder once."""
    folder = manifest_file.location.rpartition("/")[0]
    record = check_format(manifest_file.read(), manifest_file.location)

    def read(name: str) -> bytes:
        return StoredFile(f"{folder}/{name}", record["files"][name]).read()

    baseline = Baseline(**record["baseline"])
    arrays = dict(np.load(io.BytesIO(read("encoder.npz"))))
    layers = range(sum(name.startswith("weight") for name in arrays))
    anchor = pickle.loads(read("anchor.pkl"))
    space = Space(
        View(
            record["settings"]["method"],
            baseline,
            Binning(arrays["edges"]) if "edges" in arrays else None,
        ),
        Encoder(
            [arrays[f"weight{layer}"] for layer in layers],
            [arrays[f"bias{layer}"] for layer in layers],
            arrays.get("curves"),
        ),
        Anchor(baseline, **anchor) if anchor else None,
        arrays["whitening"],
        arrays["scales"],
    )
    selector = Selector(
        space,
        NeighbourIndex.from_bytes(read("index.faiss")),
        Memory(**np.load(io.BytesIO(read("neighbours.npz")))),
        Policy(**record["policy"]),
        arrays["personas"],
    )
    inputs = InputRecord.model_validate_json(read("columns.json"))
    return Predictor(inputs, Pool(pickle.loads(read("regressors.pkl"))), selector)


def _contents(predictor: Predictor) -> dict[str, bytes]:
    selector, space = predictor.selector, predictor.selector.space
    arrays = {
        **{f"weight{layer}": weight for layer, weight in enumerate(space.encoder.weights)},
        **{f"bias{layer}": bias for layer, bias in enumerate(space.encoder.biases)},
        "curves": space.encoder.curves,
        "edges": space.view.binning.edges if space.view.binning else None,
        "whitening": space.whitening,
        "scales": space.scales,
        "personas": selector.personas,
    }
    trees = vars(space.anchor) if space.anchor else {}
    return {
        "columns.json": predictor.inputs.model_dump_json(indent=1).encode(),
        "regressors.pkl": pickle.dumps(predictor.pool.models),
        "encoder.npz": _npz(arrays),
        "anchor.pkl": pickle.dumps({key: part for key, part in trees.items() if key != "baseline"}),
        "index.faiss": selector.index.to_bytes(),
        "neighbours.npz": _npz(vars(selector.memory)),
    }


def _npz(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    return buffer.getvalue()
