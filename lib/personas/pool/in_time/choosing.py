"""Choose the pool's outlook by forecasting from earlier origins with a quick model.

At each origin the model learns from the rows up to it, and is judged on the tenth that follows.
Whatever is tried must lower that loss, or the plainer outlook stays. No test row has a say.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np

from personas import caps
from personas.features.categories import Category, with_levels
from personas.features.encoding import Encoding
from personas.features.ranges import rounded_up
from personas.parallel import ParallelMap
from personas.pool import boosting
from personas.pool.in_time.level import MOST_PERIODS, Level
from personas.pool.in_time.links import link_for
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.tasks.losses import LogLoss, Loss
from personas.tasks.task import Classification, Regression, Task

_ORIGINS = (0.6, 0.7, 0.8, 0.9, 1)  # as shares of the rows. The last only ends the one before
_LEAST_GAIN = 0.003  # of the loss
_HALF_LIFE = 0.3
_TWO_YEARS = 730  # days
_TREES = {"learning_rate": 0.15, "num_leaves": 48, "min_data_in_leaf": 20, "lambda_l2": 1}
_ROUNDS, _BACKFITS = 100, 2


def choose_outlook(
    splits: Sequence[PoolRows],
    encoding: Encoding,
    position: int,
    task: Task,
    parallel_map: ParallelMap = map,
) -> Outlook:
    """Return the outlook that forecasts best, with a level that runs through all of the `splits`.

    Those are the train, validation and test rows, and `position` is the time's feature.
    """
    train, validation, _ = splits
    plain = Outlook(position, hidden=trend_features(encoding, position))
    month = plain.hidden[1:]
    time = encoding.features[position]
    has_seasons = time.high - time.low >= _TWO_YEARS  # or the month could pass for a trend
    level = _level(splits, Outlook(position, hidden=(position,)) if has_seasons else plain, task)
    tuned = level.until(plain.learning_from(validation).latest).tuned()
    level = replace(level, smoothing=tuned.smoothing, carry=tuned.carry)

    share = min(caps.ORIGIN_ROWS / (len(train) + len(validation)), 1)
    known = train[: math.ceil(share * len(train))].joined(
        validation[: math.ceil(share * len(validation))]
    )
    best = _Contest(known, task, parallel_map).best
    chosen = best(
        replace(plain, hidden=hidden, level=own)
        for hidden in (plain.hidden, month)
        for own in (None, level)
    )
    if month:
        chosen = best([chosen, replace(chosen, hidden=chosen.hidden[: -len(month)])])
    chosen = best([chosen, replace(chosen, half_life=_HALF_LIFE)])
    return replace(chosen, level=chosen.level or level.flattened())


def trend_features(encoding: Encoding, position: int) -> tuple[int, ...]:
    """Return the time's feature and that of its month, from which a model could learn a trend."""
    month = encoding.features[position].column, "month"
    parts = [(each.column, each.part) for each in encoding.features]
    return (position, parts.index(month)) if month in parts else (position,)


def _level(splits: Sequence[PoolRows], plain: Outlook, task: Task) -> Level:
    """Fit the level and a model without the date in turns, each on what the other leaves.

    The level starts as a straight line. So it gets the credit for a trend, where a column that
    merely rises with time would take it, and the columns get the credit for the seasons.
    """
    train, link = splits[0], link_for(task, splits[0].label)
    time, usual = plain.times(train.features), _usual_answer(train, task)
    level = Level.of(link, train, time, np.repeat(usual, len(train), axis=0), MOST_PERIODS)
    level = level.straightened()
    for _ in range(_BACKFITS):
        taught, stops = replace(plain, level=level).taught(train), len(train) // 10
        predict = _quick_model(taught[stops:][: caps.ORIGIN_ROWS], taught[:stops], task)
        level = Level.of(link, train, time, predict(taught.features), MOST_PERIODS)
    for rows in splits[1:]:
        level = level.extended(rows, plain.times(rows.features), predict(plain.seen(rows.features)))
    return level


@dataclass
class _Contest:
    """Compare outlooks on the same rows, and try each of them only once."""

    rows: PoolRows
    task: Task
    parallel_map: ParallelMap
    losses: dict[tuple[object, ...], np.ndarray] = field(default_factory=dict)

    def best(self, options: Iterable[Outlook]) -> Outlook:
        """Return the first option, unless a later one gains on those before it."""
        keyed = {(each.hidden, each.half_life, each.level is None): each for each in options}
        new = [key for key in keyed if key not in self.losses]
        found = self.parallel_map(partial(_losses, self.rows, self.task), [keyed[k] for k in new])
        self.losses |= zip(new, found, strict=True)
        leader, *others = keyed
        for key in others:
            ratios = (self.losses[key] + 1e-12) / (self.losses[leader] + 1e-12)
            if len(ratios) and np.log(ratios).mean() < -_LEAST_GAIN:
                leader = key
        return keyed[leader]


def _losses(rows: PoolRows, task: Task, outlook: Outlook) -> np.ndarray:
    """Return the loss of the forecast from each origin."""
    time, losses = outlook.times(rows.features), []
    origins = np.unique(rounded_up(np.quantile(time, _ORIGINS, method="lower")))
    for origin, end in pairwise(origins):
        own = replace(outlook.until(origin), latest=origin)
        later = rows[(time > origin) & (time <= end)]
        predict = _quick_model(own.taught(rows[time <= origin]), own.taught(later), task)
        predicted = own.restored(predict(own.seen(later.features)), later.features)
        losses.append(_aim(task)(later.label, predicted) @ later.shares)
    return np.array(losses)


def _quick_model(rows: PoolRows, held: PoolRows, task: Task) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a small LightGBM until it stops helping the `held` rows, and return how it predicts."""
    classes = len(task.classes) if isinstance(task, Classification) else 0
    categories = [Category.fit(rows.features, (at,)) for at in rows.blocks.categories]
    both = rows.joined(held)
    inputs, is_held = with_levels(both.features, categories), np.arange(len(both)) >= len(rows)
    coded = {"categorical_column": list(range(rows.blocks.width, inputs.shape[1]))}
    settings = boosting.objective(_aim(task), classes) | _TREES | (coded if categories else {})
    rounds, weight = boosting.rounds_for(_ROUNDS, classes), both.shares * len(both)
    model = boosting.fit(inputs, both.label, settings, rounds, rows.seed, is_held, weight=weight)

    def predict(features: np.ndarray) -> np.ndarray:
        found = boosting.predicted(model, with_levels(features, categories))
        return np.column_stack([1 - found, found]) if classes == 2 else found

    return predict


def _usual_answer(rows: PoolRows, task: Task) -> np.ndarray:
    if isinstance(task, Classification):
        return np.bincount(rows.label.astype(int), rows.shares, len(task.classes))[None]
    return np.array([rows.label @ rows.shares])


def _aim(task: Task) -> Loss:
    return task.loss.central if isinstance(task, Regression) else LogLoss()
