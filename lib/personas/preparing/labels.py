"""Give parsed rows their label, weight, time and unit, and count those that cannot have them."""

import logging
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from personas.config import Settings
from personas.engine import Table, as_mask, with_columns, xxhash64
from personas.errors import InputError
from personas.features import classes as class_labels
from personas.features import exposure
from personas.features.label_screening import Screen
from personas.ingest.ids import id_text
from personas.ingest.schema import plain
from personas.methods import method_for
from personas.preparing.survey import Survey
from personas.tasks.not_run import is_a_chance, not_chances

log = logging.getLogger(__name__)

FEWEST_ROWS = 90
_RARE_CLASS_ROWS = 10
_ROLES = ("label", "time", "weight", "exposure", "propensity")


@dataclass(frozen=True)
class Labelling:
    """Hold the rules that label a batch of parsed rows, which has the columns named here."""

    slots: dict[str, str]  # of each of the `_ROLES` that the run has
    results: list[str]  # the slots of a performance table, whose label is each row's best result
    settings: Settings
    screen: Screen
    common_duplicates: list[int]  # rows that are this common may be parted
    classes: dict[str, str] = field(default_factory=dict)  # each as parsed, and as it is written
    class_rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, survey: Survey, settings: Settings, screen: Screen) -> Self:
        roles = {role: getattr(survey, role) for role in _ROLES}
        slots = {role: survey.slot(name) for role, name in roles.items() if name}
        results = [] if survey.label else list(map(survey.slot, survey.answers))
        return cls(slots, results, settings, screen, survey.common_duplicates)

    def label(self, batch: pa.Table) -> pa.Array:
        """Return each row's label, or null."""
        if self.results:
            best_of = np.fmax if self.settings.data.scores else np.fmin
            return pa.array(best_of.reduce(self._results(batch)), from_pandas=True)
        if pa.types.is_string((given := plain(batch[self.slots["label"]])).type):
            return given
        label = given.to_numpy(zero_copy_only=False)
        return pa.array(label, mask=~(np.isfinite(label) & self.screen.keeps(label)))

    def conditions(self, batch: pa.Table) -> dict[str, np.ndarray]:
        """Mark the rows that can be used, and those that have each fault."""
        label, weight = self.label(batch), self._numbers(batch, "weight")
        has_label, amount = as_mask(label.is_valid()), self._numbers(batch, "exposure")
        is_dated = has_label & np.isfinite(self._numbers(batch, "time"))
        found = {
            "rows": np.ones(len(batch), bool),
            "rows_without_label": ~has_label,
            "rows_without_time": has_label & ~is_dated,
            "rows_without_weight": is_dated & (weight * amount == 0),
            "usable_rows": is_dated & (weight * amount > 0),
            "empty": has_label & ~np.isfinite(weight),
            "negative": has_label & (weight < 0),
            "no_exposure": has_label & np.isnan(exposure.usable(amount)),
            "no_chance": has_label & ~is_a_chance(self._numbers(batch, "propensity")),
        }
        if not pa.types.is_string(label.type):
            found["too_low"] = as_mask(pc.less(label, method_for(self.settings).task.loss.lowest))
        if self.results:
            found["rows_with_one_result"] = np.isfinite(self._results(batch)).sum(axis=0) == 1
        return found

    def labelled(self, batch: pa.Table) -> pa.Table:
        """Return the usable rows, with `label`, `unit`, and any class, weight and time."""
        batch = batch.filter(self.conditions(batch)["usable_rows"])
        added = {"label": self.label(batch), "unit": self._unit(batch)}
        if self.classes:
            number = pc.index_in(added["label"], pa.array(list(self.classes)))
            written = pa.array(list(self.classes.values())).take(number)
            added |= {"label": written, "class_number": number.cast(pa.float64())}
        added |= {
            role: batch[self.slots[role]] for role in ("weight", "time") if role in self.slots
        }
        batch = with_columns(batch, **added)
        if "exposure" not in self.slots:
            return batch
        return with_columns(batch, **exposure.as_rates(batch, self._numbers(batch, "exposure")))

    def with_classes(self, parsed: Table, survey: Survey) -> Self:
        """Find the classes among all usable rows."""
        name, most = str(survey.label), class_labels.MOST_CLASSES
        counted = parsed.map(self.labelled).aggregate(["label"], rows=("count", "label"))
        sizes = dict(zip(*counted.lowest(most + 1).collect().to_pydict().values(), strict=True))
        if len(sizes) > most:
            raise InputError(
                f"the label {name!r} has over {most} classes, such as {min(sizes)[:40]!r}; group "
                "them, or if it is a number, give its type in columns.types and leave out --loss"
            )
        if rare := sorted(each for each, rows in sizes.items() if rows < _RARE_CLASS_ROWS):
            log.warning(
                f"{len(rare)} of the classes have under {_RARE_CLASS_ROWS} rows, such as "
                f"{rare[0]!r}. They keep a small probability, and will seldom be predicted"
            )
        written = survey.spellings[name]
        classes = {each: written.get(each, each) for each in class_labels.in_order(list(sizes))}
        return replace(self, classes=classes, class_rows=tuple(map(sizes.__getitem__, classes)))

    def _numbers(self, batch: pa.Table, role: str) -> np.ndarray:
        return np.asarray(batch[self.slots[role]]) if role in self.slots else np.ones(len(batch))

    def _results(self, batch: pa.Table) -> np.ndarray:
        results = np.array([batch[slot].to_numpy() for slot in self.results])
        return np.where(np.isfinite(results), results, np.nan)

    def _unit(self, batch: pa.Table) -> np.ndarray:
        """Hash what keeps rows in one split: their group, or else their equal features."""
        own = batch["id_text" if "id_text" in batch.column_names else "content"].cast(pa.string())
        is_common = np.isin(batch["duplicates"].to_numpy(), self.common_duplicates)
        key = pc.if_else(is_common, own, batch["duplicates"].cast(pa.string()))
        if "group" in batch.column_names:
            group = pc.utf8_lower(pc.utf8_trim(id_text(batch["group"]), " "))
            key = pc.if_else(as_mask(pc.not_equal(group, "")), group, key)
        return xxhash64(key, salt=self.settings.seed)


def checked_counts(parsed: Table, labelling: Labelling, survey: Survey) -> dict[str, int]:
    """Count the rows that can and cannot be used, and refuse a table that no run could use."""
    counts = parsed.count_where(labelling.conditions)
    for fault in ("empty", "negative"):
        if rows := counts.pop(fault):
            raise InputError(
                f"the weight {survey.weight!r} is {fault} in {rows:,} rows; "
                "give every labelled row a finite weight of 0 or more"
            )
    if rows := counts.pop("no_exposure"):
        raise InputError(
            f"the exposure {survey.exposure!r} is empty or negative in {rows:,} rows; "
            "give every labelled row a finite exposure of 0 or more"
        )
    if rows := counts.pop("no_chance"):
        raise not_chances(survey.propensity, rows)
    if rows := counts.pop("too_low", 0):
        raise InputError(
            f"the label {survey.label!r} is negative in {rows:,} rows, which --loss "
            f"{labelling.settings.loss} does not allow; choose another loss"
        )
    if counts["usable_rows"] < FEWEST_ROWS:
        wanted = f"a value for {survey.label!r}" if survey.label else "a result"
        raise InputError(
            f"too few rows: {counts['usable_rows']:,} have {wanted}"
            f"{' and a time' if survey.time else ''}, and at least {FEWEST_ROWS} are needed"
        )
    return counts
