"""Tell a broken batch of late labels from one in which the world has merely changed.

A high loss is no fault by itself, since that is what an update is for. Each check looks for the
mark that one kind of accident leaves.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import stats

from personas.features.ranges import MISSING
from personas.model.predictor import Predictor, estimates
from personas.monitoring.harm import harm_of
from personas.monitoring.late_rows import LateRows
from personas.monitoring.monitor import Monitor
from personas.tasks.examples import has_answer, is_outlier
from personas.tasks.task import Regression, Task

_JUDGED_ROWS, _SWAPPED_ROWS, _FEWEST_ROWS = 5_000, 200, 10
_HARMFUL = 1.5  # times the usual loss
_OTHER_UNIT = 3  # times as large, or as small
_CHANCE = 1e-4
_NINES = np.array([10.0**digits - last for digits in range(2, 13) for last in (1, 0.1, 0.01)])
_SENTINELS = np.r_[0, -1, _NINES, -_NINES]
_SENTINEL_MISS = 4  # times the usual one
_SWAPS_TRIED, _MENDED = 30, 0.6  # a swap is named if undoing it leaves this share of the loss
_MOST_MISFIT = 0.25  # of their known ranges, that undoing it may move two columns from the usual
_CLEAR_SKILL, _LOST_SKILL = 0.25, 0.15  # the second as a share of the usual skill


def fault_in(batch: LateRows, model: Predictor) -> str | None:
    """Say in words what looks broken.

    Rows that suit either the model or its trained part pass: they go on with a change that was
    accepted, or they undo it.
    """
    if not (len(batch) and model.selector.monitor):
        return None
    fault = _Screen(model, batch).fault()
    return fault if not (fault and model.overlay) or fault_in(batch, model.as_trained()) else None


@dataclass(frozen=True)
class _Screen:
    model: Predictor
    batch: LateRows

    def fault(self) -> str | None:
        for_numbers = (self._other_unit, self._outlying_labels, self._sentinels)
        checks = (self._broken_columns, self._swapped_columns, self._unrelated_labels)
        checks = for_numbers * isinstance(self.task, Regression) + checks  # type: ignore[assignment]
        return next(filter(None, (check() for check in checks)), None)

    @property
    def task(self) -> Task:
        return self.model.selector.space.task

    @property
    def monitor(self) -> Monitor:
        assert self.model.selector.monitor
        return self.model.selector.monitor

    @property
    def known(self) -> np.ndarray:
        return np.asarray(self.model.selector.indexed.labels)

    @cached_property
    def sample(self) -> LateRows:
        return self.batch[np.argsort(self.batch.keys)[:_JUDGED_ROWS]]

    @cached_property
    def answered(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample's labels and estimates."""
        return _answered(self.model, self.sample)

    @cached_property
    def is_costly(self) -> bool:
        label, estimate = self.answered
        recent = self.model.overlay.recent_loss if self.model.overlay else None
        usual = max(self.model.selector.decision.usual_loss or 0, recent or 0)
        return (
            len(label) >= _FEWEST_ROWS and self.task.loss(label, estimate).mean() > _HARMFUL * usual
        )

    def _other_unit(self) -> str | None:
        """Notice labels of another size than both the known ones and these rows' estimates."""
        label, estimate = map(np.abs, self.answered)
        given, known = label[label > 0], np.abs(self.known[self.known != 0][:_JUDGED_ROWS])
        if min(len(given), len(known)) < _FEWEST_ROWS or not estimate.any():
            return None
        ratios = np.array([np.median(given) / np.median(known), label.mean() / estimate.mean()])
        is_off = ratios.min() > _OTHER_UNIT or ratios.max() < 1 / _OTHER_UNIT
        if not (is_off and stats.mannwhitneyu(given, known).pvalue < _CHANCE):
            return None
        return f"the labels are about {ratios[1]:.2g} times their usual size, as in another unit"

    def _outlying_labels(self) -> str | None:
        low, high = self.known.min(), self.known.max()
        label = self.batch.label
        has_wrong_sign = (low >= 0) & (label < -self.known.mean())
        if not len(outliers := label[is_outlier(label, (low, high)) | has_wrong_sign]):
            return None
        return (
            f"{len(outliers):,} of the labels, such as {outliers[0]:.10g}, lie far outside the "
            f"known {low:.6g} to {high:.6g}, as a sentinel or another unit would"
        )

    def _sentinels(self) -> str | None:
        """Notice a newly common value that often means "unknown", and is far from the estimates."""
        for value in np.intersect1d(self.batch.label, _SENTINELS):
            rows = self.batch[np.flatnonzero(has_it := self.batch.label == value)[:_SWAPPED_ROWS]]
            share = ((self.known == value).sum() + 1) / (len(self.known) + 1)
            is_new = stats.binom.sf(has_it.sum() - 1, len(has_it), min(3 * share, 1)) < _CHANCE
            is_beyond = value != 0 and not self.known.min() <= value <= self.known.max()
            if not (is_new or is_beyond):
                continue
            misses = np.abs(np.subtract(*_answered(self.model, rows)))
            scale = self.model.selector.space.single_best.scale
            if len(misses) and np.median(misses) > _SENTINEL_MISS * scale:
                return (
                    f"{has_it.sum():,} of the labels are {value:.12g}, which looks like a sentinel"
                )
        return None

    def _broken_columns(self) -> str | None:
        if not self.is_costly:
            return None
        rows = self.sample.features, self.sample.raw
        broken = self.monitor.changes(*rows, self.model.inputs).broken
        if not harm_of(self.model, *rows, broken) > _HARMFUL:
            return None
        return "broken columns: " + ", ".join(dict.fromkeys(each.title for each in broken))

    def _swapped_columns(self) -> str | None:
        """Notice two columns that have changed places.

        If their ranges are alike, neither looks broken. Only swapping them back shows it.
        """
        if not self.is_costly:
            return None
        rows, encoding = self.sample[:_SWAPPED_ROWS], self.model.inputs.encoding
        low, high = np.array([(each.low, each.high) for each in encoding.features]).T
        span = high - low

        def exchanged(features: np.ndarray, pair: list[int]) -> np.ndarray:
            """Return two columns of features, each with the other's values on its own scale."""
            other = pair[::-1]
            values = low[other] + features[:, other] * span[other]
            return np.asarray((values - low[pair]) / span[pair])

        def swapped(*pair: int) -> np.ndarray:
            features, to = rows.features.copy(), list(pair)
            coded = exchanged(features, to).clip(-0.5, 1.5)
            features[:, to] = np.where(features[:, to[::-1]] == MISSING, MISSING, coded)
            return features

        def loss(features: np.ndarray) -> float:
            return float(self.model.losses(features, rows.raw, rows.label).mean())

        levels = np.linspace(0.1, 0.9, 5)
        usual, now = (
            np.quantile(each, levels, axis=0) for each in (self.monitor.usual, rows.features)
        )
        gaps, median = np.abs(now - usual), len(levels) // 2

        def lies_in_range(quantiles: np.ndarray) -> bool:
            return all(0 <= each <= 1 for each in quantiles[median])

        def misfit(pair: tuple[int, int]) -> float:
            coded = exchanged(now, to := list(pair))
            if lies_in_range(now[:, to]) and not lies_in_range(coded):
                return np.inf
            return float(np.abs(coded - usual[:, to]).mean() - gaps[:, to].mean())

        pairs = sorted(combinations(encoding.blocks.numbers, 2), key=misfit)[:_SWAPS_TRIED]
        # Absurd values can lower a drifted model's loss by chance.
        losses = {pair: loss(swapped(*pair)) for pair in pairs if misfit(pair) < _MOST_MISFIT}
        if not losses or min(losses.values()) > _MENDED * loss(rows.features):
            return None
        one, other = (
            encoding.features[at].column.title for at in min(losses, key=losses.__getitem__)
        )
        return f"the columns {one} and {other} look swapped: the labels fit once that is undone"

    def _unrelated_labels(self) -> str | None:
        """Notice that the model would do as well on shuffled labels, as after a wrong join."""
        if not self.is_costly:
            return None
        monitor, trained = self.monitor, self.model.as_measured()
        estimate = estimates(trained.serve(monitor.features, monitor.columns))
        usual, _ = self._skill(monitor.label[has_answer(estimate)], estimate[has_answer(estimate)])
        skill, loss = self._skill(*self.answered)
        doubt = 1 / np.sqrt(len(self.answered[0]))
        is_lost = usual > max(_CLEAR_SKILL, skill + 2 * doubt) and skill < _LOST_SKILL * usual
        if not (is_lost and loss > _HARMFUL * (trained.selector.decision.usual_loss or 0)):
            return None
        if len(np.unique(self.batch.label)) == 1:
            return "every label is the same, where the model expects them to differ"
        return "the labels have no relation to their rows, as if they had been shuffled"

    def _skill(self, label: np.ndarray, estimate: np.ndarray) -> tuple[float, float]:
        """Return the share of the loss on shuffled labels that is saved, and the loss.

        No level counts.
        """
        if isinstance(self.task, Regression):
            estimate = estimate + np.median(label - estimate)
        orders = (np.random.default_rng(seed).permutation(len(label)) for seed in range(20))
        shuffled = np.mean([self.task.loss(label[order], estimate).mean() for order in orders])
        loss = float(self.task.loss(label, estimate).mean())
        return (float(1 - loss / shuffled) if shuffled else 0), loss


def _answered(model: Predictor, rows: LateRows) -> tuple[np.ndarray, np.ndarray]:
    estimate = estimates(model.serve(rows.features, rows.raw))
    return rows.label[has_answer(estimate)], estimate[has_answer(estimate)]
