"""Set what was served for test rows beside their labels, and sum that up by any group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.metrics import roc_auc_score

from personas.features import exposure
from personas.features.rows import label_of, weight_of
from personas.ingest.schema import plain
from personas.tasks.significance import doubt
from personas.tasks.task import Classification, Task

FROM_SELECTIONS = (
    *("algorithm", "prediction", "blend", "lower", "upper"),
    *("estimate", "probabilities", "classes", "ranking", "persona", exposure.COLUMN),
)
FROM_ERRORS = ("label", "class_number", "errors", "block", "weight")
SUMMARY = [
    *("rows", "label_mean", "estimate_mean", "chosen_rate", "auc"),
    *("loss", "loss_low", "loss_high", "best_algorithm", "coverage"),
]


@dataclass(frozen=True)
class ServedRows:
    """Hold test rows with what was served for them.

    `rows` has `label`, `outcome`, `estimate`, `chosen`, `loss`, `covered`, `persona`, `weight` and
    `block`.
    An outcome is the label, whether that is the positive class, or the served algorithm's result.
    An estimate is of that outcome, and `chosen` says whether the row was given the positive class.
    """

    rows: pd.DataFrame
    errors: pd.DataFrame  # by algorithm
    probabilities: np.ndarray | None

    @classmethod
    def of(
        cls, table: pa.Table, task: Task, positive: int | None = None, has_scores: bool = False
    ) -> "ServedRows":
        """Read the columns `FROM_SELECTIONS` and `FROM_ERRORS`, as far as the run has them."""
        table = exposure.selections_as_rates(table)
        have, struct = table.column_names, plain(table["errors"])
        errors = pa.table(struct.flatten(), [each.name for each in struct.type]).to_pandas()
        label = label_of(table)
        outcome, covered, probabilities = label, np.full(len(label), np.nan), None
        estimate = chosen = covered
        if isinstance(task, Classification):
            given = (pc.map_lookup(table["probabilities"], name, "first") for name in task.classes)
            probabilities = np.column_stack([each.to_numpy() for each in given])
            loss, covered = task.loss(label, probabilities), _in_sets(table)
            outcome = np.full(len(label), np.nan)
            if positive is not None:
                outcome, estimate = label == positive, probabilities[:, positive]
                chosen = table["estimate"].to_numpy() == task.classes[positive]
        elif task.has_predictions:
            loss = task.loss(label, estimate := table["estimate"].to_numpy())
            if "lower" in have:
                covered = (table["lower"].to_numpy() <= label) & (
                    label <= table["upper"].to_numpy()
                )
        else:
            picks = table["estimate"].to_pandas()
            loss = errors.to_numpy()[np.arange(len(label)), errors.columns.get_indexer(picks)]
            outcome = label - loss if has_scores else label + loss
        rows = pd.DataFrame({"label": label, "outcome": outcome, "loss": loss, "covered": covered})
        rows = (
            rows.assign(estimate=estimate, chosen=chosen)
            .astype(float)
            .assign(
                weight=weight_of(table),
                **{name: table[name].to_numpy() for name in ("persona", "block")},
            )
        )
        return cls(rows, errors, probabilities)

    def mean(self, column: str) -> float:
        return float(np.average(self.rows[column], weights=self.rows["weight"]))

    def by(self, groups: pd.Series) -> pd.DataFrame:
        """Return the `SUMMARY` of each group."""
        parts = dict(iter(self.rows.groupby(groups, observed=True)))
        return pd.DataFrame(map(self._summary, parts.values()), list(parts), SUMMARY)

    def _summary(self, own: pd.DataFrame) -> tuple[object, ...]:
        share = own["weight"] / own["weight"].sum()
        *means, loss, coverage = share @ own[["outcome", "estimate", "chosen", "loss", "covered"]]
        can_rank = (
            own["chosen"].notna().all()
            and own["estimate"].notna().all()
            and own["outcome"].nunique() == 2
        )
        auc = (
            roc_auc_score(own["outcome"], own["estimate"], sample_weight=share)
            if can_rank
            else np.nan
        )
        sums, sizes = (each.groupby(own["block"]).sum() for each in (own["loss"] * share, share))
        half_width = doubt(sums.to_numpy(), sizes.to_numpy())
        winner = (share @ self.errors.loc[own.index]).idxmin()
        return len(own), *means, auc, loss, loss - half_width, loss + half_width, winner, coverage


def _in_sets(table: pa.Table) -> np.ndarray:
    sets = plain(table["classes"])
    row = pc.list_parent_indices(sets)
    is_label = pc.equal(sets.flatten(), plain(table["label"]).take(row))
    return np.isin(np.arange(len(table)), row.filter(is_label).to_numpy())
