"""Read the records, models and parts of a run in format 2."""

import io
import json
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from personas.config import OwnRegressor
from personas.embedding.encoder import Binning, Encoder
from personas.errors import RunError
from personas.features.decoding import Decoder
from personas.features.inputs import InputRecord
from personas.filesystem.files import StoredFile
from personas.model.selector import Selector
from personas.neighbours.neighbourhoods import IndexedRows
from personas.pool.pool import Pool
from personas.segments.descriptions import Description, best_clause
from personas.store.legacy import format2_pickles as pickles
from personas.tasks.examples import Examples, SingleBest

_LEARNT_KEYS = 200_000


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """Convert the record of a format 2 run.

    A stage recorded only those settings that were not that release's defaults.
    """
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


def stage_follows_model(stages: dict[str, dict[str, Any]], stage: str, version: str) -> bool:
    """Tell whether a stage's record belongs to this version of the model.

    A run had one verdict and one report. They are a model's if their stages followed from it.
    """
    chain = ["index", "select", "evaluate", "report"]
    records = [stages.get(name, {}) for name in chain[: chain.index(stage) + 1]]
    follows = all(
        later.get("inputs", {}).get(name) == earlier.get("id", "")
        for name, earlier, later in zip(chain, records, records[1:], strict=False)
    )
    return follows and records[0].get("model") == version


def part(name: str) -> tuple[str, Callable[[bytes], Any]]:
    """Return the file in which a stage left this, and how to read it."""
    return f"work/{'wording' if name == 'decoder' else name}.pkl", _read_part


def _read_part(content: bytes) -> Any:
    value = pickles.loads(content)
    return InputRecord.model_validate_json(value) if isinstance(value, str) else value


def model_record(facts: dict[str, Any], manifest: StoredFile) -> dict[str, Any]:
    try:
        learnt = StoredFile(
            manifest.location.replace("/model.json", "/learnt.npy"), facts["files"]["learnt.npy"]
        )
        overall_ranking = [facts["algorithms"][at] for at in facts["policy"]["standing"]]
    except (LookupError, TypeError) as error:
        raise RunError(f"{manifest.location} is damaged; restore it, or train again") from error
    every = len(np.load(io.BytesIO(learnt.read()))) < _LEARNT_KEYS
    return facts | {"standing": overall_ranking, "learnt_every_key": every}


def model(
    facts: dict[str, Any], parts: dict[str, StoredFile], load: Callable[[str], Any]
) -> tuple[Pool, Selector]:
    arrays = dict(np.load(io.BytesIO(parts["encoder.npz"].read())))
    layers = range(sum(name.startswith("weight") for name in arrays))
    weights, biases = ([arrays[f"{name}{at}"] for at in layers] for name in ("weight", "bias"))
    view = {
        "method": facts["method"],
        "baseline": SingleBest(**facts["baseline"]),
        "binning": Binning(arrays["edges"]) if "edges" in arrays else None,
        "costs": facts["costs"],
    }
    encoder = Encoder(weights, biases, arrays.get("curves"))
    base_model = pickles.loads(parts["anchor.pkl"].read())
    selector = pickles.selector(
        pickles.space(view, encoder, base_model, arrays["whitening"], arrays["scales"]),
        load("index.faiss"),
        IndexedRows(load("errors.npy"), load("leftover.npy"), keys=load("keys.npy")),
        facts["policy"],
        pickles.loads(parts["personas.pkl"].read()),
        facts["familiar"],
    )
    return pickles.pool(pickles.loads(parts["regressors.pkl"].read())), selector


def descriptions(selector: Selector, known: Examples, decoder: Decoder) -> list[Description]:
    """Describe the personas as format 2 did, since its models did not hold their descriptions."""
    assert selector.personas
    assigned = np.asarray(selector.decide(known.features, known.predictions).persona)
    columns = range(known.features.shape[1])
    return [
        Description((best_clause(known.features, assigned == at, decoder, columns),))
        for at in range(len(selector.personas.best))
    ]
