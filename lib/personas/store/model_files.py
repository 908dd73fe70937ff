"""Store each model in a folder that never changes, `models/VERSION`. `CURRENT` names one."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from pydantic import ValidationError

from personas.errors import RunError
from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.filesystem import files
from personas.filesystem.files import StoredFile
from personas.model.measured import Measured
from personas.model.overlay import Overlay
from personas.model.predictor import Predictor
from personas.neighbours.index import NeighbourIndex
from personas.privacy.withholding import without_rare_values
from personas.store import archive, attributions, libraries, shared_files
from personas.store.legacy import format2, format3
from personas.store.run_folder import FORMAT, RunFolder, check_format

_MEASURED = "measured.zip"
_TRAINED = (  # the manifest's keys that an update leaves as they are
    *("pool", "selector", "spellings", "learnt", "held_keys", "signatures"),
    *("learnt_every_key", "trained_files"),
)


@dataclass(frozen=True)
class Seen:
    """Hold hashes of the rows that a model was trained from."""

    keys: np.ndarray  # of those that it was measured after; of very many, the lowest
    has_every_key: bool = True
    signatures: dict[str, np.ndarray] | None = None  # of the `fitted` rows, and of the `held`
    held_keys: np.ndarray | None = None  # of those that it took in after it was measured


def save(models: str, predictor: Predictor, seen: Seen, facts: dict[str, Any]) -> str:
    """Write a model as the next version, with all of its files, and return that version."""
    if existing := _saved_already(models, facts["origin"]):
        return existing
    predictor = without_rare_values(predictor)
    trained = predictor.as_trained()
    contents: archive.Contents = {}
    if predictor.measured:  # in one file, since serving never reads it
        contents[_MEASURED] = partial(archive.dumps, predictor.measured())
    parts = {
        "pool": trained.pool,
        "selector": trained.selector,
        "spellings": predictor.decoder.spellings if predictor.decoder else {},
        "learnt": seen.keys,
        "held_keys": seen.held_keys,
        "signatures": seen.signatures,
    }
    packed = {key: archive.pack(part, contents, key) for key, part in parts.items()}
    packed |= {"learnt_every_key": seen.has_every_key, "trained_files": list(contents)}
    return _write(models, predictor, facts | packed, contents, {})


def save_update(parent: StoredFile, predictor: Predictor, facts: dict[str, Any]) -> str:
    """Write a model that differs from its `parent` only by its overlay, and return its version.

    It stores just the overlay, and shares the files of the training with the other updates.
    """
    models, known = parent.location.rsplit("/", 2)[0], record(parent)
    if "trained_files" not in known:  # an earlier release wrote it, and its parts may be converted
        return save(models, predictor, seen(parent), facts)
    if existing := _saved_already(models, facts["origin"]):
        return existing
    parts = _parts(parent)
    shared = {name: shared_files.add(models, name, parts[name]) for name in known["trained_files"]}
    return _write(models, predictor, facts | {key: known[key] for key in _TRAINED}, {}, shared)


def _write(
    models: str,
    predictor: Predictor,
    facts: dict[str, Any],
    contents: archive.Contents,
    shared: dict[str, StoredFile],
) -> str:
    """Add the columns and the overlay to what is packed, and write the files, the manifest last."""
    name, overlay = str(max(map(int, versions(models)), default=0) + 1), predictor.overlay
    # The shared files are listed first, so that no new file takes one of their names.
    contents = {file: stored.read for file, stored in shared.items()} | contents
    contents["columns.json"] = lambda: predictor.inputs.model_dump_json(indent=1).encode()
    late_keys = overlay.indexed.keys if isinstance(overlay, Overlay) else None
    written = {
        "format": FORMAT,
        "algorithms": predictor.pool.names,
        "standing": [predictor.pool.names[at] for at in predictor.selector.policy.overall_ranking],
        "serves": predictor.selector.decision.serves,
        **facts,
        "libraries": libraries.installed(),
        "overlay": archive.pack(overlay, contents, "overlay"),
        "late_keys": archive.pack(late_keys, contents, "late_keys"),
        "shared_files": list(shared),
    }

    def create(file: str) -> StoredFile:
        return StoredFile.create(f"{models}/{name}/{file}", contents[file]())

    written["files"] = {file: (shared.get(file) or create(file)).digest for file in contents}
    written["checksum"] = _checksum(written)
    files.write(f"{models}/{name}/model.json", json.dumps(written, indent=1).encode())
    _remove_unused_shared_files(models)
    return name


def _saved_already(models: str, origin: str) -> str | None:
    """Return the newest version if it is intact and has this origin, as after a retry."""
    newest = versions(models)[-1:]
    return next((name for name in newest if _is_intact(manifest(models, name), origin)), None)


def _remove_unused_shared_files(models: str) -> None:
    """Free what only deleted models used. While a manifest is damaged, that cannot be known."""

    def used() -> Iterator[StoredFile]:
        for name in reversed(versions(models)):
            yield from _parts(manifest(models, name)).values()

    with suppress(RunError):
        shared_files.keep_only(models, used())


def publish(models: str, name: str) -> None:
    """Publish in one step. Until it is done, readers get the old model."""
    files.write(f"{models}/CURRENT", name.encode())


def published(models: str) -> str | None:
    pointer = f"{models}/CURRENT"
    return files.read(pointer).decode(errors="replace").strip() if files.exists(pointer) else None


def versions(models: str) -> list[str]:
    """Return the complete versions, with the oldest first."""
    names = sorted(filter(str.isdigit, files.names_in(models)), key=int)
    return [name for name in names if files.exists(f"{models}/{name}/model.json")]


def manifest(models: str, name: str | None = None) -> StoredFile:
    """Return the manifest of this version, or else of the published one."""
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
    location = manifest_file.location
    facts = check_format(manifest_file.read(), location)
    if facts["format"] == 2:
        noted = RunFolder.open(location.rpartition("/models/")[0]).manifests
        if noted.get(version_of(manifest_file)) in (None, manifest_file.digest):
            return format2.model_record(facts, manifest_file)
    elif facts.get("checksum") == _checksum(facts):
        return facts
    raise RunError(f"{location} is damaged; restore it, or train again")


def _checksum(facts: dict[str, Any]) -> str:
    """Hash a manifest, without its library versions.

    Someone who has checked that an upgrade changes nothing may then edit those.
    """
    return files.stamp({k: v for k, v in facts.items() if k not in ("checksum", "libraries")})


def all_files(manifest_file: StoredFile) -> list[StoredFile]:
    return [manifest_file, *_parts(manifest_file).values()]


def never_learnt(
    manifest_file: StoredFile, *spellings: np.ndarray, as_measured: bool = False
) -> np.ndarray:
    """Tell which rows the model is known not to have learnt from, under any of these keys."""
    learnt, keys = _array(manifest_file, "learnt.npy"), np.array(spellings)
    is_new = ~np.isin(keys, learnt) & ~np.isin(keys, _array(manifest_file, "late_keys.npy"))
    if not as_measured:
        is_new &= ~np.isin(keys, _array(manifest_file, "held_keys.npy"))
    if not record(manifest_file)["learnt_every_key"]:
        is_new &= keys <= learnt.max()
    return np.asarray(is_new.all(axis=0))


def seen(manifest_file: StoredFile) -> Seen:
    facts, read = record(manifest_file), partial(_array, manifest_file)
    signatures = archive.unpack(facts.get("signatures"), read)
    held_keys = archive.unpack(facts.get("held_keys"), read)
    return Seen(read("learnt.npy"), facts["learnt_every_key"], signatures, held_keys)


def _array(manifest_file: StoredFile, name: str) -> np.ndarray:
    part = _parts(manifest_file).get(name)
    return np.asarray(np.load(part.local_path(), mmap_mode="r")) if part else np.empty(0, int)


def inputs(manifest_file: StoredFile) -> InputRecord:
    return InputRecord.model_validate_json(_parts(manifest_file)["columns.json"].read())


@lru_cache(maxsize=2)
def load(manifest_file: StoredFile) -> Predictor:
    """Load a model. It is cached, so that an executor's worker fetches the folder once."""
    try:
        return replace(_assemble(manifest_file), keeper=partial(attributions.kept, manifest_file))
    except (KeyError, TypeError, ValidationError) as error:
        raise RunError(f"{manifest_file.location} is damaged; restore it") from error
    except (ImportError, AttributeError) as error:
        raise RunError(f"{manifest_file.location} needs code that is not here: {error}") from error


def _parts(manifest_file: StoredFile) -> dict[str, StoredFile]:
    """Return a model's files by their names, be they in its own folder or shared."""
    (models, version, _), facts = manifest_file.location.rsplit("/", 2), record(manifest_file)
    return {
        name: shared_files.find(models, name, digest)
        if name in facts.get("shared_files", ())
        else StoredFile(f"{models}/{version}/{name}", digest)
        for name, digest in facts["files"].items()
    }


def _is_intact(manifest_file: StoredFile, origin: str) -> bool:
    try:
        is_same = record(manifest_file)["origin"] == origin
    except RunError:
        return False
    parts = _parts(manifest_file).values()
    return is_same and all(files.digest(part.location) == part.digest for part in parts)


@lru_cache(maxsize=1)
def _measured(file: StoredFile) -> Measured:
    measured: Measured = archive.loads(file.read())
    return measured


def _assemble(manifest_file: StoredFile) -> Predictor:
    facts, parts, location = record(manifest_file), _parts(manifest_file), manifest_file.location
    for part in (part for name, part in parts.items() if name.endswith(".pkl")):
        if mismatch := libraries.mismatch(facts["libraries"], part.read):
            raise RunError(f"{location} {mismatch}; install that version, or train again")

    def load(name: str) -> Any:
        """Read one of the model's files.

        The large files are mapped into memory, so that a machine's workers share them.
        """
        if name.endswith(".npy"):
            return np.asarray(np.load(parts[name].local_path(), mmap_mode="r"))
        if name.endswith(".faiss"):
            return NeighbourIndex.open(parts[name].local_path(), facts["settings"]["device"])
        return archive.read(name, parts[name].read())

    if facts["format"] == 2:
        return Predictor(inputs(manifest_file), *format2.model(facts, parts, load))
    pool, selector, spellings = archive.unpack(
        [facts[key] for key in ("pool", "selector", "spellings")], load
    )
    columns = inputs(manifest_file)
    if facts["format"] == 3:
        selector = format3.selector(selector)
    trained = Predictor(columns, pool, selector, Decoder(columns.encoding, spellings))
    if _MEASURED in parts:
        trained = replace(trained, measured=partial(_measured, parts[_MEASURED]))
    return trained.with_overlay(archive.unpack(facts.get("overlay"), load))
