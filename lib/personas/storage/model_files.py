"""A trained model is one immutable folder, `models/VERSION`. `CURRENT` names the live one."""

import io
import json
import pickle
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import cloudpickle
import numpy as np

from personas.errors import RunError
from personas.method.encoder import Binning, Encoder
from personas.method.examples import Baseline
from personas.method.familiar import Familiar
from personas.method.index import NeighbourIndex
from personas.method.inputs import InputRecord
from personas.method.pool import Pool
from personas.method.predictor import Predictor
from personas.method.rules import Memory
from personas.method.selector import Policy, Selector
from personas.method.space import Space, View
from personas.storage import files, libraries
from personas.storage.files import StoredFile
from personas.storage.run_folder import FORMAT, RunFolder, check_format

LEARNT_KEYS = 200_000  # a model remembers this many of the lowest keys among its rows


def save(models: str, predictor: Predictor, learnt: np.ndarray, facts: dict[str, Any]) -> str:
    """Write the next version, its manifest last. A repeat of the same `origin` writes nothing."""
    complete = versions(models)
    if complete and _is_intact(manifest(models, complete[-1]), facts["origin"]):
        return complete[-1]
    name = str(int(complete[-1]) + 1 if complete else 1)
    contents = _contents(predictor) | {"learnt.npy": _npy(learnt)}
    selector, view = predictor.selector, predictor.selector.space.view
    written = {
        "format": FORMAT,
        "algorithms": predictor.pool.names,
        "method": view.method,
        "costs": view.costs,
        "baseline": asdict(view.baseline),
        "policy": selector.policy.model_dump(mode="json"),
        "familiar": selector.familiar.model_dump(mode="json"),
        **facts,
        "libraries": libraries.installed(),
        "files": {
            file: StoredFile.create(f"{models}/{name}/{file}", content).digest
            for file, content in contents.items()
        },
    }
    written["checksum"] = _checksum(written)
    files.write(f"{models}/{name}/model.json", json.dumps(written, indent=2).encode())
    return name


def publish(models: str, name: str) -> None:
    """One step: until it is done, readers get the old model."""
    files.write(f"{models}/CURRENT", name.encode())


def published(models: str) -> str | None:
    pointer = f"{models}/CURRENT"
    return files.read(pointer).decode(errors="replace").strip() if files.exists(pointer) else None


def versions(models: str) -> list[str]:
    """The complete ones, oldest first."""
    names = sorted(filter(str.isdigit, files.names_in(models)), key=int)
    return [name for name in names if files.exists(f"{models}/{name}/model.json")]


def manifest(models: str, name: str | None = None) -> StoredFile:
    """Of this version, or else of the published one."""
    if not (wanted := name or published(models)):
        raise RunError(f"{models} names no published model; run the stages up to index first")
    if not (wanted.isdigit() and files.exists(f"{models}/{wanted}/model.json")):
        asker = "" if name else f", which {models}/CURRENT names"
        known = ", ".join(versions(models)) or "none"
        raise RunError(f"there is no model {wanted[:20]!r}{asker}; the run has {known}")
    return StoredFile.at(f"{models}/{wanted}/model.json")


def version_of(manifest_file: StoredFile) -> str:
    return manifest_file.location.split("/")[-2]


def record(manifest_file: StoredFile) -> dict[str, Any]:
    facts, location = (
        check_format(manifest_file.read(), manifest_file.location),
        manifest_file.location,
    )
    if "checksum" in facts:
        is_intact = facts["checksum"] == _checksum(facts)
    else:  # then the run has the digest of its latest model
        root, _, name = location.rpartition("/models/")
        noted = RunFolder.open(root).stages.get("index", {}).get("files", {})
        is_intact = noted.get(f"models/{name}") in (None, manifest_file.digest)
    if not is_intact:
        raise RunError(f"{location} is damaged; restore it, or train again")
    return facts


def _checksum(facts: dict[str, Any]) -> str:
    """The library versions stay open to whoever has checked that an upgrade changes nothing."""
    return files.stamp({k: v for k, v in facts.items() if k not in ("checksum", "libraries")})


def all_files(manifest_file: StoredFile) -> list[StoredFile]:
    return [manifest_file, *_parts(manifest_file).values()]


def never_learnt(manifest_file: StoredFile, keys: np.ndarray) -> np.ndarray:
    """Which of these rows the model is known not to have been fitted on."""
    learnt = np.load(io.BytesIO(_parts(manifest_file)["learnt.npy"].read()))
    is_known = (keys <= learnt.max()) | (len(learnt) < LEARNT_KEYS)
    return np.asarray(is_known & ~np.isin(keys, learnt))


def inputs(manifest_file: StoredFile) -> InputRecord:
    return InputRecord.model_validate_json(_parts(manifest_file)["columns.json"].read())


@lru_cache(maxsize=2)
def load(manifest_file: StoredFile) -> Predictor:
    """Cached, so that an executor's worker fetches the folder once."""
    try:
        return _assemble(manifest_file)
    except (KeyError, TypeError) as error:
        raise RunError(f"{manifest_file.location} is damaged; restore it") from error
    except (ImportError, AttributeError) as error:
        raise RunError(f"{manifest_file.location} needs code that is not here: {error}") from error


def _parts(manifest_file: StoredFile) -> dict[str, StoredFile]:
    folder, digests = manifest_file.location.rpartition("/")[0], record(manifest_file)["files"]
    return {name: StoredFile(f"{folder}/{name}", digest) for name, digest in digests.items()}


def _is_intact(manifest_file: StoredFile, origin: str) -> bool:
    try:
        is_same = record(manifest_file)["origin"] == origin
    except RunError:
        return False
    parts = _parts(manifest_file).values()
    return is_same and all(files.digest(part.location) == part.digest for part in parts)


def _assemble(manifest_file: StoredFile) -> Predictor:
    facts, parts, location = record(manifest_file), _parts(manifest_file), manifest_file.location
    if mismatch := libraries.mismatch(facts["libraries"]):
        raise RunError(f"{location} {mismatch}; install that version, or train again")
    arrays = dict(np.load(io.BytesIO(parts["encoder.npz"].read())))
    layers = range(sum(name.startswith("weight") for name in arrays))
    binning = Binning(arrays["edges"]) if "edges" in arrays else None
    space = Space(
        View(facts["method"], Baseline(**facts["baseline"]), binning, facts["costs"]),
        Encoder(
            [arrays[f"weight{layer}"] for layer in layers],
            [arrays[f"bias{layer}"] for layer in layers],
            arrays.get("curves"),
        ),
        pickle.loads(parts["anchor.pkl"].read()),
        arrays["whitening"],
        arrays["scales"],
    )
    mapped = {
        name: np.asarray(np.load(parts[f"{name}.npy"].local_path(), mmap_mode="r"))
        for name in ("errors", "leftover", "keys")
    }
    selector = Selector(
        space,
        NeighbourIndex.open(parts["index.faiss"].local_path(), facts["settings"]["device"]),
        Memory(**mapped),
        Policy(**facts["policy"]),
        pickle.loads(parts["personas.pkl"].read()),
        Familiar(**facts["familiar"]),
    )
    return Predictor(
        inputs(manifest_file), Pool(pickle.loads(parts["regressors.pkl"].read())), selector
    )


def _contents(predictor: Predictor) -> dict[str, bytes]:
    selector, space = predictor.selector, predictor.selector.space
    arrays: dict[str, Any] = {
        **{f"weight{layer}": weight for layer, weight in enumerate(space.encoder.weights)},
        **{f"bias{layer}": bias for layer, bias in enumerate(space.encoder.biases)},
        "curves": space.encoder.curves,
        "edges": space.view.binning.edges if space.view.binning else None,
        "whitening": space.whitening,
        "scales": space.scales,
    }
    np.savez(
        encoder := io.BytesIO(), **{k: array for k, array in arrays.items() if array is not None}
    )
    return {
        "columns.json": predictor.inputs.model_dump_json(indent=1).encode(),
        "regressors.pkl": cloudpickle.dumps(predictor.pool.models),
        "encoder.npz": encoder.getvalue(),
        "anchor.pkl": pickle.dumps(space.anchor),
        "personas.pkl": pickle.dumps(selector.personas),
        "index.faiss": selector.index.to_bytes(),
        **{f"{name}.npy": _npy(array) for name, array in vars(selector.memory).items()},
    }


def _npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()
