"""Export a standard MLflow model, which carries this package's code and needs no Spark."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from personas.errors import OutputError, PersonasError, SetupError
from personas.features.sentences import SentenceEncoder
from personas.filesystem import files
from personas.filesystem.files import StoredFile
from personas.filesystem.locations import absolute
from personas.model.constraints import Constraints
from personas.model.predictor import Predictor
from personas.reasons import wording
from personas.routing import schedules
from personas.store import libraries, model_files
from personas.store.plain_trees import without_catboost

_ALWAYS = (
    *("numpy", "pandas", "pyarrow", "scipy", "scikit-learn", "joblib", "threadpoolctl"),
    *("pydantic", "cloudpickle", "fsspec", "psutil", "xxhash"),
)
_ENCODER = "text_encoder"
_PARAMS = ("threshold", "budget", "explore", "balance")
_BY_SUFFIX = {".lightgbm": "lightgbm", ".cbm": "catboost"}


def check_output(output: str) -> None:
    if "://" in output or not files.is_vacant(absolute(output)):
        raise OutputError(f"{output} is not a new or empty local folder; choose another --output")
    if find_spec("mlflow") is None:
        raise SetupError("export needs MLflow; pip install mlflow-skinny")


def export(
    predictor: Predictor, manifest: StoredFile, output: str, asked: Constraints, holds: str
) -> None:
    """Write the model, with a note of what it `holds`. The decisions `asked` for become its own."""
    check_output(output)
    predictor = _with_decision_rule(without_catboost(predictor), asked)
    settings = model_files.record(manifest)["settings"] | {"device": "cpu"}
    facts: dict[str, Any] = {"origin": model_files.version_of(manifest), "settings": settings}
    extras: dict[str, Any] = {"reasons": asked.reasons, "quantiles": asked.levels}
    facts["asked"] = extras
    with _all_or_nothing(Path(output)), tempfile.TemporaryDirectory() as folder:
        # Saved afresh, so that a model of an earlier format stands without its run.
        models = Path(folder, "models")
        if encoder := _text_encoder(predictor):
            copy = encoder.copied_to(models / _ENCODER)
            predictor = _with_text_encoder(predictor, name=_ENCODER, revision=copy.revision)
        model_files.save(str(models), predictor, model_files.Seen(np.empty(0, int)), facts)
        _save_for_mlflow(predictor, Constraints(**extras), models, output, holds)


@contextmanager
def _all_or_nothing(output: Path) -> Iterator[None]:
    """Leave the folder as it was if the export fails, so that it can be tried again."""
    existed = output.exists()
    try:
        yield
    except BaseException as error:
        shutil.rmtree(output, ignore_errors=True)
        if existed:
            output.mkdir(exist_ok=True)
        if isinstance(error, Exception) and not isinstance(error, PersonasError):
            raise OutputError(f"cannot write {output}: {str(error)[:300]}") from error
        raise


def _save_for_mlflow(
    predictor: Predictor, asked: Constraints, models: Path, output: str, holds: str
) -> None:
    from mlflow.models import Model
    from mlflow.pyfunc import save_model

    description = Model(metadata={"holds": holds})
    if any(models.rglob("*.lightgbm")):  # by this name, build-docker knows to install libgomp
        description.add_flavor("lightgbm", lgb_version=version("lightgbm"))
    save_model(
        output,
        loader_module=__name__,
        data_path=str(models),
        code_paths=[str(Path(__file__).parents[1])],
        mlflow_model=description,
        signature=_signature(predictor, asked),
        pip_requirements=_requirements(predictor, models),
    )


def _with_decision_rule(predictor: Predictor, asked: Constraints) -> Predictor:
    decision_rule = asked.decision_rule(predictor)
    return predictor.with_selector(
        lambda own: replace(own, decision=replace(own.decision, given_rule=decision_rule))
    )


def _text_encoder(predictor: Predictor) -> SentenceEncoder | None:
    """Return the pretrained encoder that the model's texts share, if there is one."""
    return next((text.encoder for text in predictor.inputs.encoding.texts), None)


def _with_text_encoder(predictor: Predictor, **changes: str) -> Predictor:
    if not (encoder := _text_encoder(predictor)):
        return predictor
    encoding, moved = predictor.inputs.encoding, encoder.model_copy(update=changes)
    texts = tuple(text.model_copy(update={"encoder": moved}) for text in encoding.texts)
    encoding = encoding.model_copy(update={"texts": texts})
    return replace(predictor, inputs=predictor.inputs.model_copy(update={"encoding": encoding}))


def _requirements(predictor: Predictor, models: Path) -> list[str]:
    wanted = [*_ALWAYS] + [name for end, name in _BY_SUFFIX.items() if any(models.rglob(f"*{end}"))]
    if _text_encoder(predictor):
        wanted += ["onnxruntime", "tokenizers"]
    faiss = libraries.installed().get("faiss-gpu") or version("faiss-cpu")
    return [
        *("mlflow-skinny", "fastapi", "uvicorn"),  # the last two are its server
        f"faiss-cpu=={faiss}",
        *(f"{name}=={version(name)}" for name in wanted),
    ]


def _signature(predictor: Predictor, asked: Constraints) -> Any:
    """Return the export's MLflow signature.

    An input may have any type, since the model parses its cells as `select` does.
    """
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec
    from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Map, Object, Property, Schema

    types: dict[pa.DataType, Any] = {
        pa.int32(): DataType.integer,
        pa.bool_(): DataType.boolean,
        pa.list_(pa.string()): Array(DataType.string),
        pa.map_(pa.string(), pa.float64()): Map(DataType.double),
        wording.COLUMN_TYPE: Array(
            Object(
                [
                    Property("column", DataType.string),
                    Property("value", DataType.string, required=False),
                    Property("effect", DataType.double),
                ]
            )
        ),
        schedules.COLUMN_TYPE: Array(
            Object([Property("algorithm", DataType.string), Property("seconds", DataType.double)])
        ),
    }
    names = dict.fromkeys(column.name for column in predictor.inputs.needed)
    outputs = asked.columns(predictor) | {"model": pa.string()}
    return ModelSignature(
        Schema([ColSpec(AnyType(), name) for name in names]),
        Schema([ColSpec(types.get(kind, str(kind)), name) for name, kind in outputs.items()]),
        ParamSchema([ParamSpec(name, "double", None) for name in _PARAMS]),
    )


class _Served:
    def __init__(self, models: str) -> None:
        manifest = model_files.manifest(absolute(models), "1")
        encoder = f"{absolute(models)}/{_ENCODER}"
        self.predictor = _with_text_encoder(model_files.load(manifest), name=encoder)
        self.version, self.asked = itemgetter("origin", "asked")(model_files.record(manifest))

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        from mlflow.exceptions import MlflowException

        # Spark sets such a variable for its workers, and not for a driver that loads the model.
        is_udf = any(name.startswith("PYTHON_WORKER_FACTORY_") for name in os.environ)
        try:
            asked = Constraints(**self.asked, **params or {})
            is_part = is_udf and asked.budget is not None and asked.balance is None
            chosen = asked.select(self.predictor, rows, is_part=is_part)
        except PersonasError as error:  # the server passes on the message of no other kind
            raise MlflowException.invalid_parameter_value(str(error)) from error
        if is_udf and chosen["algorithm"].isna().any():
            chosen = _for_spark_udf(chosen, asked.columns(self.predictor))
        return chosen.assign(model=self.version)


def _for_spark_udf(chosen: pd.DataFrame, types: dict[str, pa.DataType]) -> pd.DataFrame:
    """Suit a table to MLflow's UDF, which fails on a null map and casts null text to "None"."""
    for name, kind in types.items():
        if kind == pa.string():
            chosen[name] = _EmptyAsNull(chosen[name].fillna("").to_numpy(object))
        elif pa.types.is_map(kind):
            chosen[name] = [cell if isinstance(cell, dict) else {} for cell in chosen[name]]
    return chosen


class _EmptyAsNull(pd.arrays.StringArray):
    """Hold text that becomes null where it is empty, once MLflow has cast it for Spark."""

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if isinstance(dtype, np.dtype) and dtype.kind == "U":
            return np.array([cell or None for cell in self], object)
        return super().astype(dtype, copy)


_load_pyfunc = _Served  # the name that MLflow calls
