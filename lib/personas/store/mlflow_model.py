"""A model as a standard MLflow model, which carries this package's code and needs no Spark."""

import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from personas.errors import OutputError, SetupError
from personas.pool.algorithms import Pool
from personas.pool.classifiers import Classifier
from personas.pool.oblivious import ObliviousTrees
from personas.pool.regressors import Regressor
from personas.selection import schedules
from personas.selection.predictor import Predictor
from personas.store import files, libraries, model_files
from personas.store.files import StoredFile
from personas.store.locations import absolute

_ALWAYS = "numpy pandas pyarrow scipy scikit-learn joblib pydantic cloudpickle fsspec psutil"
_BY_SUFFIX = {".lightgbm": "lightgbm", ".cbm": "catboost"}


def export(manifest: StoredFile, output: str) -> None:
    if "://" in output or not files.is_vacant(absolute(output)):
        raise OutputError(f"{output} is not a new or empty local folder; choose another --output")
    try:
        from mlflow.pyfunc import save_model
    except ImportError as error:
        raise SetupError("export needs MLflow; pip install mlflow-skinny") from error

    predictor, number = model_files.load(manifest), model_files.version_of(manifest)
    predictor = _without_catboost(predictor)
    with tempfile.TemporaryDirectory() as folder:
        # Saved afresh, so that a model of an earlier format stands without its run.
        settings = model_files.record(manifest)["settings"] | {"device": "cpu"}
        models = f"{folder}/models"
        model_files.save(models, predictor, np.empty(0), {"origin": number, "settings": settings})
        save_model(
            output,
            loader_module=__name__,
            data_path=models,
            code_paths=[str(Path(__file__).parents[1])],
            signature=_signature(predictor),
            pip_requirements=_requirements(predictor, Path(models)),
        )


def _without_catboost(predictor: Predictor) -> Predictor:
    """The pool's own model becomes arrays. A user's or a rival's may do what those cannot."""
    member = predictor.pool.models.get("catboost")
    if not isinstance(member, Regressor | Classifier) or member.preparation.scaler:
        return predictor
    member = replace(member, estimator=ObliviousTrees.of(member.estimator) or member.estimator)
    return replace(predictor, pool=Pool(predictor.pool.models | {"catboost": member}))


def _requirements(predictor: Predictor, models: Path) -> list[str]:
    wanted = _ALWAYS.split() + [
        name for end, name in _BY_SUFFIX.items() if any(models.rglob(f"*{end}"))
    ]
    if any(text.encoder for text in predictor.inputs.encoding.texts):
        wanted += ["huggingface-hub", "onnxruntime", "tokenizers"]
    faiss = libraries.installed().get("faiss-gpu") or version("faiss-cpu")
    return [
        *("mlflow-skinny", "fastapi", "uvicorn"),  # the last two are its server
        f"faiss-cpu=={faiss}",
        *(f"{name}=={version(name)}" for name in wanted),
    ]


def _signature(predictor: Predictor) -> Any:
    """An input may have any type, since the model parses its cells as `select` does."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Map, Object, Property, Schema

    types: dict[str, Any] = {
        "int": DataType.integer,
        "array<string>": Array(DataType.string),
        "map<string,double>": Map(DataType.double),
        schedules.COLUMN_TYPE: Array(
            Object([Property("algorithm", DataType.string), Property("seconds", DataType.double)])
        ),
    }
    names = dict.fromkeys(column.name for column in predictor.inputs.needed)
    outputs = predictor.columns | {"model": "string"}
    return ModelSignature(
        Schema([ColSpec(AnyType(), name) for name in names]),
        Schema([ColSpec(types.get(kind, kind), name) for name, kind in outputs.items()]),
    )


class _Served:
    def __init__(self, models: str) -> None:
        manifest = model_files.manifest(absolute(models), "1")
        self.predictor = model_files.load(manifest)
        self.version = model_files.record(manifest)["origin"]

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        chosen = self.predictor.select(*self.predictor.inputs.read(rows))
        return chosen.set_axis(rows.index).assign(model=self.version)


_load_pyfunc = _Served  # the name that MLflow calls
