"""Log a finished run to MLflow. The server and its credentials come from the environment."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from personas.config import Settings
from personas.errors import SetupError

_FIGURES = [
    *("loss", "mae", "reduction", "gap_closed", "accuracy", "coverage"),
    *("auc", "average_precision", "payoff"),
]
_LONGEST_VALUE = 500
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"


def check_server(experiment: str) -> None:
    """Check the server before any work is done.

    With MLflow's own retries, a wrong address takes minutes to fail.
    """
    is_unset = _RETRIES not in os.environ
    os.environ.setdefault(_RETRIES, "1")
    try:
        with _client("cannot be reached; check MLFLOW_TRACKING_URI") as client:
            client.get_experiment_by_name(experiment)
    finally:
        if is_unset:
            del os.environ[_RETRIES]


def log_run(settings: Settings, metrics: pd.DataFrame, page: str, tags: dict[str, str]) -> str:
    """Log the run, and return the id of the MLflow run."""
    flat = pd.json_normalize(settings.model_dump(mode="json"), max_level=1)
    figures, name = metrics.melt("selector", _FIGURES).dropna(), str(settings.mlflow.experiment)
    with _client("refused the run, which is otherwise complete") as client:
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        run_id = str(client.create_run(experiment, tags=tags).info.run_id)
        for key, value in flat.to_dict("records")[0].items():
            text = value if isinstance(value, str) else json.dumps(value)
            client.log_param(run_id, key, text[:_LONGEST_VALUE])
        for selector, figure, value in figures.itertuples(index=False):
            client.log_metric(run_id, re.sub(r"\W", "_", selector) + f".{figure}", value)
        client.log_text(run_id, page, "report.html")
        client.set_terminated(run_id)
    return run_id


@contextmanager
def _client(failure: str) -> Iterator[Any]:
    """Provide an MLflow client, and turn its failures into ours.

    A client of its own leaves the caller's runs alone.
    """
    try:
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
    except ImportError as error:
        raise SetupError("mlflow.experiment needs MLflow; pip install mlflow-skinny") from error
    try:
        yield MlflowClient()
    except MlflowException as error:
        # Its text and its traceback may quote a tracking URI with a password in it.
        cause = re.sub(r"://[^/\s]*@", "://", str(error).splitlines()[0])[:300]
        raise SetupError(f"MLflow {failure}: {cause}") from None
