"""Decide whether a newly trained model replaces the one that is being served."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from personas.errors import RunError
from personas.filesystem.files import StoredFile
from personas.store import model_files, results
from personas.store.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Comparison:
    current: float
    new: float
    rows: int
    measure: str = "validation error"


def publish(run: RunFolder, version: str) -> None:
    model_files.publish(run.models, version)
    results.show_published(run)


def publish_unless_worse(
    run: RunFolder, version: str, compare: Callable[[StoredFile], Comparison | None]
) -> dict[str, Any]:
    """Publish a model, unless it does worse than the published one.

    `compare` tries the published model against this one, if they have the same target.
    """
    serving, comparison = model_files.published(run.models), None
    if serving not in (None, version):
        try:
            old, new = (model_files.manifest(run.models, name) for name in (serving, version))
            if model_files.record(old)["target"] == model_files.record(new)["target"]:
                comparison = compare(old)
            else:
                log.info(f"Model {serving} has another target, so the two are not compared")
        except RunError as error:
            log.warning(f"Model {serving} cannot be compared with the new one: {error}")
    most = 1 + run.settings.publish.tolerance + 1e-9
    is_worse = comparison is not None and comparison.new > comparison.current * most
    if comparison and is_worse:
        log.warning(
            f"Model {version} is kept but not published: its {comparison.measure} is "
            f"{comparison.new:.5g}, and model {serving}'s is {comparison.current:.5g}. "
            f"To serve it anyway: personas publish --run {run.root} --model {version}"
        )
    else:
        run.check_claim()
        publish(run, version)
        log.info(f"Published model {version}")
    found = comparison and {"model": serving, **vars(comparison)}
    return {"published": not is_worse, "comparison": found}
