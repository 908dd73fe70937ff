"""Follow how the batches in a table of selections have fared, and any challenger beside them."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from personas.config import Settings
from personas.engine import ROWS, Engine, Table, as_mask, by_name, xxhash64
from personas.errors import InputError, SettingsError
from personas.evaluation.ranking import ranked
from personas.evaluation.served import FROM_SELECTIONS
from personas.filesystem import catalog
from personas.filesystem.files import StoredFile
from personas.ingest import ids, sources
from personas.methods import method_for
from personas.monitoring import challenger, realised
from personas.serving import outputs
from personas.serving.workspace import serving_scratch
from personas.store import model_files
from personas.store.legacy.tables import upgraded
from personas.store.run_folder import RunFolder
from personas.tasks.splits import HASH_BLOCKS
from personas.tasks.task import Task
from personas.updating import late_labels

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    figures: pd.DataFrame  # a row for each model and batch
    challenges: list[str] = field(default_factory=list)  # a sentence for each challenger


def published_task(run: RunFolder) -> Task:
    published = model_files.manifest(run.models)
    settings = Settings(loss=model_files.record(published).get("loss"))
    return method_for(settings, model_files.inputs(published).classes).task


def check_selections(engine: Engine, selections: str) -> None:
    if not engine.is_table(selections):
        raise InputError(f"there is no table at {selections}; give the --output of a select")
    outputs.existing_columns(engine, selections, outputs.SELECTION_COLUMNS, "selections")


def drift_of(engine: Engine, selections: str) -> pd.DataFrame:
    check_selections(engine, selections)
    return engine.read(catalog.beside(selections, "drift")).collect().to_pandas()


def judge(engine: Engine, run: RunFolder, selections: str, labels: str) -> Judged:
    if run.settings.data.performance:
        raise SettingsError("--labels needs a run with a label, and this is a performance table")
    check_selections(engine, selections)
    task, beside = published_task(run), catalog.beside(selections, "shadow")
    chosen = [engine.read(each) for each in (selections, beside) if engine.is_table(each)]
    chosen = [chosen[0], *(each for each in chosen[1:] if each.count())]
    used = {name for each in chosen for name in each.counts_by("model")}
    models = {
        name: model_files.manifest(run.models, name)
        for name in model_files.versions(run.models)
        if name in used
    }
    records = list(map(model_files.inputs, (model_files.manifest(run.models), *models.values())))
    with serving_scratch(engine, run) as scratch:
        source = sources.open_source(labels, records[0].csv_settings(run.settings.csv), scratch)
        known = late_labels.read_labels(source, records, run.settings, scratch)
        positive = _positive(run)
        served, *shadows = (
            scratch.stash(_measured(each, known, models, task, positive)) for each in chosen
        )
        if not (figures := _summed(served, positive))["labelled"].any():
            raise InputError(
                "no id of the labels is among the selections; check that they are spelt alike"
            )
        if stray := _strays(known, served):
            log.warning(f"{stray:,} labels have an id that is not among the selections")
        if not shadows:
            return Judged(figures.reset_index())
        paired = _paired(served, shadow := shadows[0])
        challengers = _summed(shadow, positive).join(challenger.by_batch(paired, _keys(shadow)))
    both = pd.concat([figures.assign(shadow=False), challengers.assign(shadow=True)]).reset_index()
    unjudged = [
        f"In shadow, model {name} has no labelled row that is new to both it and what was served."
        for name in challengers.index.unique("model").difference(paired["model"])
    ]
    return Judged(both, [*challenger.verdicts(paired, task.heading), *unjudged])


def _positive(run: RunFolder) -> str | None:
    if not (classes := model_files.inputs(published := model_files.manifest(run.models)).classes):
        return None
    position = model_files.load(published).decision_rule.positive
    return None if position is None else classes[position]


def _measured(
    selections: Table,
    labels: Table,
    models: dict[str, StoredFile],
    task: Task,
    positive: str | None,
) -> Table:
    """Return each selection's `realised.SUMS`, its label's `row`, and whether it `is_new`.

    Its `score` is the probability that it gave to the `positive` class.
    """
    keys = ["row", *_keys(selections)]
    standings = {name: model_files.record(model)["standing"] for name, model in models.items()}
    # Where one side's ids are numbers, they have lost any leading zeros.
    as_number = any(
        side.schema.field("row_id").type != pa.string() for side in (selections, labels)
    )
    as_number |= all(model_files.inputs(model).ids_are_numbers for model in models.values())

    def matchable(rows: Table) -> Table:
        spelt = rows.with_text("row_id", "row_id")
        return spelt.add(lambda batch: {"same": ids.id_text(batch["row_id"], as_number)})

    def measure(batch: pa.Table) -> dict[str, Any]:
        is_new, of = np.zeros(len(batch), bool), batch["model"].to_numpy()
        for name in models.keys() & set(of):
            own = batch["row_id"].filter(of == name)
            spellings = (ids.row_keys(own, are_numbers) for are_numbers in (False, True))
            is_new[of == name] = model_files.never_learnt(models[name], *spellings)
        found = by_name(realised.by_row(upgraded("selections", batch), standings, task))
        found |= {"is_new": is_new, "block": xxhash64(batch["row"]) % HASH_BLOCKS}
        found |= {"score": pa.scalar(None, pa.float64()), "is_positive": False}
        if positive is not None:
            found["score"] = pc.map_lookup(batch["probabilities"], positive, "first")
            found["is_positive"] = as_mask(pc.equal(batch["label"], positive))
        return by_name(batch) | found

    served = matchable(selections.only("row_id", *keys[1:], *FROM_SELECTIONS, "predictions"))
    joined = served.join(matchable(labels).drop("row_id"), ["same"], "left")
    types = {"block": pa.int64(), "is_new": pa.bool_(), "is_positive": pa.bool_()}
    types |= dict.fromkeys(("score", *realised.SUMS), pa.float64())
    return joined.map(measure, joined.types(*keys) | types)


def _keys(measured: Table) -> list[str]:
    return measured.only("model", "batch").columns


def _strays(labels: Table, served: Table) -> int:
    return labels.aggregate(["row"], ids=ROWS).join(served.select("row"), ["row"], "anti").count()


def _summed(measured: Table, positive: str | None) -> pd.DataFrame:
    keys = _keys(measured)
    figures = realised.summarised(measured.sums_by(keys, realised.SUMS).set_index(keys))
    if positive is None:
        return figures
    return figures.join(ranked(measured.select(*measured.columns, weight="loss_weight"), keys))


def _paired(served: Table, shadow: Table) -> pd.DataFrame:
    """Sum by challenger, batch and block, over rows that both answered and neither learnt."""
    ours, theirs = (
        each.where("loss_weight", ">", 0).where("is_new", "==", True) for each in (served, shadow)
    )
    same_row = [
        name for name in ("row", "batch") if name in served.columns and name in theirs.columns
    ]
    both = theirs.join(ours.select(*same_row, served="loss"), same_row, "inner")
    return both.sums_by([*_keys(shadow), "block"], ("rows", "loss", "served", "loss_weight"))
