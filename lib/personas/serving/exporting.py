"""Prepare a stored model to leave its run, and say what it then holds."""

from dataclasses import replace
from functools import partial

import numpy as np

from personas.engine import Engine
from personas.filesystem.files import StoredFile
from personas.model.predictor import Predictor
from personas.privacy.sharing import Cost, HeldOut, Sharing
from personas.privacy.withholding import only_for_serving, without_rare_values
from personas.store import model_files
from personas.store.legacy.sharing import with_rows_of_the_run
from personas.store.run_folder import RunFolder

_WITH_ROWS = (
    "It gives the run's exact answers, and holds an embedding and a residual for each row, from "
    "which the row's cells and label can be worked out. It also holds hashes of rare values. Guard "
    "it as you guard the table."
)


def for_export(
    engine: Engine,
    run: RunFolder,
    manifest: StoredFile,
    with_rows: bool,
    with_reasons: bool = False,
) -> tuple[Predictor, str]:
    """Return the model to export, and some sentences on what it holds."""
    model, facts = model_files.load(manifest), model_files.record(manifest)
    monitor = model.selector.monitor
    own, said = list(facts["settings"].get("pool", {}).get("regressors", ())), _WITH_ROWS
    if not with_rows:
        kept = _from_the_model(model, own)
        sharing, held = with_rows_of_the_run(engine, run, model, facts["format"], kept)
        model, cost = sharing.shareable(without_rare_values(model, sharing.rows), held)
        said = f"It holds nothing that stands for fewer than five rows. {_price(cost, model)}"
    if own := [name for name in own if name in model.pool.names]:
        said += f" Your own models are exempt, and keep whatever they hold: {', '.join(own)}."
    if with_reasons and monitor:  # they are of the model that leaves, which may have been pooled
        attribution = model.attribution_on(monitor, is_shared=not with_rows)
        model = model.with_selector(partial(replace, attribution=attribution))
    return only_for_serving(without_rare_values(model)), said


def _from_the_model(model: Predictor, own: list[str]) -> tuple[Sharing, HeldOut | None]:
    """Take the samples of train and validation rows that the model keeps for monitoring."""
    kept, width = model.selector.monitor, len(model.inputs.encoding.features)
    rows = kept.usual if kept else np.empty((0, width), np.float32)
    held = None
    if kept and (model.selector.space.task.has_predictions or kept.errors is not None):
        held = HeldOut(kept.features, kept.columns, kept.label, kept.weight, kept.errors)
    return Sharing(own, rows, {}), held


def _price(cost: Cost | None, model: Predictor) -> str:
    exact = "--with-rows gives the run's exact answers."
    if cost is None:
        return f"This model kept no held-out rows on which to measure what that costs; {exact}"
    change = f" ({cost.shared / cost.exact - 1:+.1%})" if cost.exact else ""
    heading = model.selector.space.task.heading
    return (
        f"On {cost.rows:,} held-out rows, that takes the loss ({heading}) "
        f"from {cost.exact:.5g} to {cost.shared:.5g}{change}; {exact}"
    )
