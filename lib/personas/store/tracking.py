"""Log a finished run to MLflow. The server and its credentials come from the environment."""

import importlib.util
import json
import re

import pandas as pd

from personas.config import Settings
from personas.errors import SetupError

_FIGURES = ["loss", "mae", "reduction", "gap_closed", "accuracy", "coverage"]
_LONGEST_VALUE = 500


def require_mlflow() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise SetupError("mlflow.experiment needs MLflow; pip install mlflow-skinny")


def log_run(settings: Settings, metrics: pd.DataFrame, page: str, tags: dict[str, str]) -> str:
    """Returns the id of the MLflow run. A client of its own leaves the caller's runs alone."""
    require_mlflow()
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    [parameters] = pd.json_normalize(settings.model_dump(mode="json"), max_level=1).to_dict(
        "records"
    )
    figures = metrics.melt("selector", _FIGURES).dropna()
    try:
        client, name = MlflowClient(), str(settings.mlflow.experiment)
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        run_id = str(client.create_run(experiment, tags=tags).info.run_id)
        for key, value in parameters.items():
            text = value if isinstance(value, str) else json.dumps(value)
            client.log_param(run_id, key, text[:_LONGEST_VALUE])
        for selector, figure, value in figures.itertuples(index=False):
            client.log_metric(run_id, re.sub(r"\W", "_", selector) + f".{figure}", value)
        client.log_text(run_id, page, "report.html")
        client.set_terminated(run_id)
    except MlflowException as error:
        # Its text and its traceback may quote a tracking URI with a password in it.
        cause = re.sub(r"://[^/\s]*@", "://", str(error).splitlines()[0])[:300]
        raise SetupError(f"MLflow refused the run, which is otherwise complete: {cause}") from None
    return run_id
