"""Train `informed` on arrays, by the steps that the pipeline takes on tables."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from personas import caps
from personas.config import Settings
from personas.embedding.training_data import InMemory
from personas.ensemble.weights import ensemble_weights
from personas.errors import InputError
from personas.evaluation import verdict
from personas.features.encoding import Encoding
from personas.methods import fitting
from personas.methods.completing import with_held_rows
from personas.methods.method import Method
from personas.model.selector import Selector
from personas.monitoring.monitor import Monitor
from personas.neighbours.novelty import Novelty
from personas.pool import members
from personas.pool.fitted import Bag
from personas.pool.fitting import PoolFitter
from personas.pool.labelled import PoolRows
from personas.pool.pool import Pool
from personas.tasks.examples import Examples, Validation

FEWEST_ROWS = 250  # with fewer, no rows are held out and the best single member is served


@dataclass(frozen=True)
class Split:
    """Mark each row as a train, validation or test row. Rows of one unit stay together."""

    unit: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, unit: np.ndarray, settings: Settings) -> "Split":
        place, shares = unit / (unit.max() + 1), settings.split
        if (
            len(unit) < FEWEST_ROWS
            or unit.max() * min(shares.test_share, shares.validation_share) < 2
        ):
            return cls(unit, *np.zeros((2, len(unit)), bool))
        test = place < shares.test_share
        return cls(unit, ~test & (place < shares.test_share + shares.validation_share), test)

    @property
    def train(self) -> np.ndarray:
        return np.asarray(~(self.validation | self.test))

    def folds(self, count: int) -> np.ndarray:
        """Return each train row's fold, and -1 for the others."""
        unit = self.unit if self.unit.any() else np.arange(len(self.unit))
        return np.where(self.train, unit % count, -1)


def built_in_pool(method: Method, rows: PoolRows) -> tuple[Pool, np.ndarray]:
    """Return the members as refitted on all rows, and their answers for rows they had not seen."""
    grid = members.to_fit(method.settings, {})
    fits = PoolFitter(method.task)
    is_train = rows.fold >= 0
    if len(rows) < FEWEST_ROWS:  # the network would take nearly all of the time, and not win
        grid = [each for each in grid if each.algorithm != "mlp"]
    grid = fits.search(grid, rows[is_train], method.settings.pool.folds)
    fitted = fits.fit(grid, rows[is_train], np.unique(rows.fold[is_train]).tolist(), rows)
    refitted = {name: each.model for name, each in fitted.items()}
    fits.warn_of_failures(refitted)
    if not refitted:
        raise InputError(f"no algorithm can learn from these rows: {fits.failures}")
    answers = [fitted[name].predictions for name in refitted]
    if not is_train.all():
        held = (
            Bag(fitted[name].fold_models).predict(rows.features[~is_train]) for name in refitted
        )
        answers = list(map(np.concatenate, zip(answers, held, strict=True)))
    return Pool(refitted), np.stack(answers, axis=1)[np.argsort(~is_train, kind="stable").argsort()]


def selector_and_verdict(
    method: Method,
    rows: Examples,
    split: Split,
    names: list[str],
    is_built_in: bool,
    encoding: Encoding,
) -> tuple[Selector, str]:
    """Fit on train rows, choose on validation rows, measure on test rows, and then index all."""
    by_unit, task = np.argsort(split.unit, kind="stable"), method.task
    train, held, test = (
        rows[by_unit[part[by_unit]]] for part in (split.train, split.validation, split.test)
    )
    validation, weights = Validation(held, held.block % 2 == 1), ensemble_weights(train, held, task)
    data = InMemory(
        train,
        validation,
        method.settings,
        task.formula,
        weights,
        is_built_in,
        unseen=tuple(encoding.blocks.directions),
    )
    fitted = fitting.fit(method, data, Novelty.watching(encoding, train, task))
    selector, totals = fitted.tested_on(test)
    best = names[selector.policy.overall_ranking[0]]
    said = verdict.judge(selector.decision, totals, best, task, "row", False)
    some, usual = held[: caps.MONITOR_ROWS], train.features[: caps.MONITOR_ROWS]  # for reasons
    selector = replace(
        selector, monitor=Monitor(some.features, pa.table({}), some.label, some.weight, usual)
    )
    return with_held_rows(selector, held.joined(test)), said.text
