"""Build a model's overlay from all of its late labels, with no regard to any earlier overlay.

The late rows become neighbours. The newest are then served as if they were new, by the model
without their fold: in time that is their period and all later ones. Those answers train the
corrector and calibrate the interval.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from personas.config import IndexSettings
from personas.errors import InputError
from personas.model.corrector import Corrector
from personas.model.overlay import Overlay
from personas.model.predictor import Predictor, Served, estimates
from personas.monitoring import score_window
from personas.monitoring.late_rows import RECENT_ROWS, LateRows
from personas.monitoring.score_window import ScoreWindow, recency
from personas.neighbours import intervals
from personas.neighbours.indexing import build_index
from personas.neighbours.neighbourhoods import IndexedRows, Neighbourhoods, OfNumbers
from personas.neighbours.shares import neighbour_share
from personas.pool.labelled import PoolRows
from personas.tasks.examples import has_answer
from personas.tasks.significance import margin
from personas.tasks.task import Classification, can_promise

Chunks = list[tuple[Neighbourhoods, Served]]

_FOLDS, _PERIODS = 10, 32
_SCORED_ROWS = 20_000
_RECALL_QUERIES, _EXACT_ROWS = 300, 4_000
_FADED = 0.01  # a row with less weight than this is not worth fitting on
_LEAST_GAIN, _CONFIDENCE = 0.01, 0.95  # that the corrector must show


def updated(
    model: Predictor, late: LateRows, withdrawn: np.ndarray, settings: IndexSettings
) -> Predictor:
    """Return the trained model with an overlay of these late rows.

    `withdrawn` has the keys of rows that no longer hold, besides those that `late` replaces.
    """
    base, late = model.as_trained(), late[np.argsort(late.keys, kind="stable")]
    replaced = np.isin(np.asarray(base.selector.indexed.keys), np.r_[late.keys, withdrawn])
    if replaced.all() and len(late) < 2 * _FOLDS:
        raise InputError("that would withdraw every row that the model knows; train again instead")
    overlay, late = _remembered(base, late, np.flatnonzero(replaced), settings)
    if not len(late):
        return base.with_overlay(overlay if replaced.any() else None)
    replay = _Replay.of(base.with_overlay(overlay), late)
    if replay and (share := replay.neighbour_share()) > overlay.policy.neighbour_share:
        overlay = replace(overlay, policy=overlay.policy.but(neighbour_share=share))
        replay = _Replay.of(base.with_overlay(overlay), late)
    if replay:
        overlay = replay.calibrated(overlay)
    return base.with_overlay(overlay)


def _remembered(
    base: Predictor, late: LateRows, replaced: np.ndarray, settings: IndexSettings
) -> tuple[Overlay, LateRows]:
    """Return an overlay with the trained calibration, and the rows that an algorithm answers."""
    selector, space, index = base.selector, base.selector.space, None
    known = selector.indexed
    indexed = IndexedRows(known.errors[:0], known.residual[:0], None, late.keys[:0], late.label[:0])
    blocks = base.inputs.encoding.blocks
    as_pool_rows = PoolRows(late.features, late.label, late.keys, blocks, 0, late.weight)
    level = base.pool.level_after(as_pool_rows) if len(late) else None
    base = replace(base, pool=base.pool.with_level(base.pool.outlook.level, level))
    answers = base.predictions(late.features, late.raw) if len(late) else np.empty((0, 0))
    is_answered = np.asarray(has_answer(answers, axes=2).any(axis=1))
    if len(late := late[is_answered]):
        parts = {"fold": late.period, "block": late.block, "weight": late.weight}
        rows = space.task.examples(late.features, answers[is_answered], late.label, **parts)
        placed = space.place(rows.features, rows.predictions)
        # So that searching the late rows costs no more than searching the trained ones.
        exact_rows = min(settings.exact_rows, max(len(known.errors), _EXACT_ROWS))
        index, _ = build_index(
            placed.embedding,
            placed.embedding[:_RECALL_QUERIES],
            selector.policy.widest_k,
            settings.model_copy(update={"exact_rows": exact_rows}),
            "cpu",
        )
        weight = None if (late.weight == 1).all() else late.weight
        residual = space.residual(rows, placed.expected)
        indexed = IndexedRows(rows.errors.astype("f4"), residual, weight, late.keys, late.label)
    labels = np.r_[np.delete(np.asarray(known.labels), replaced), late.label]
    ranged = replace(selector, indexed=replace(known, labels=labels)).with_label_range()
    novelty = ranged.novelty.having_seen(late.features)
    calibration = selector.decision.least_probability, selector.decision.loss_factor
    policy = ranged.policy.having_seen(late.features)
    return Overlay(index, indexed, replaced, policy, novelty, *calibration, level=level), late


@dataclass(frozen=True)
class _Replay:
    """Serve the newest late rows in the order of their folds, each without its own fold."""

    model: Predictor
    rows: LateRows
    fold: np.ndarray
    chunks: list[Chunks]  # by fold

    @classmethod
    def of(cls, model: Predictor, late: LateRows) -> "_Replay | None":
        assert isinstance(model.overlay, Overlay)
        assert model.trained
        if late.time is None:
            fold, is_recent = late.block % _FOLDS, late.newest(score_window.WINDOW_ROWS)
        else:
            fold, is_recent = late.period, late.period > late.period.max() - _PERIODS
        # The keys are hashes and in order, so the first of a fold are a fair sample of it.
        most = _SCORED_ROWS // len(np.unique(fold[is_recent]))
        chosen, chunks = [], []
        for each in np.unique(fold[is_recent]):
            visible = fold != each if late.time is None else fold < each
            index = model.overlay.index_with(model.trained, visible)
            if any(mask.any() for _, mask in index.parts):
                blind = replace(model, selector=replace(model.selector, index=index))
                chosen.append(np.flatnonzero(is_recent & (fold == each))[:most])
                rows = late[chosen[-1]]
                chunks.append(list(blind.uncorrected(rows.features, rows.raw)))
        if not chosen:
            return None
        folds = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        return cls(model, late[np.concatenate(chosen)], folds, chunks)

    @property
    def period(self) -> np.ndarray | None:
        return None if self.rows.time is None else self.fold

    def weight(self, without: int | None = None) -> np.ndarray:
        """Weigh each row for the model that lacks this fold, or for the whole model."""
        weight = self.rows.weight / self.rows.weight.mean()
        if self.period is None:
            return np.asarray(weight * (self.fold != without))
        return weight * recency(self.fold, len(self.chunks) if without is None else without)

    def neighbour_share(self) -> float:
        """Return the share of the neighbours' correction that the late rows support.

        Once the world has moved, late neighbours may know what the ensemble does not.
        """
        policy, rows = self.model.selector.policy, self.rows
        if policy.blend is None or policy.neighbour_share == 1:
            return policy.neighbour_share
        chunks = [near for fold in self.chunks for near, _ in fold]
        return neighbour_share(chunks, policy, rows.label, self.weight(), rows.block, _CONFIDENCE)

    def calibrated(self, overlay: Overlay) -> Overlay:
        corrector, chunks = self._corrected()
        trained, task = self.model.as_measured(), self.model.selector.space.task
        losses = task.loss(self.rows.label, estimates([served for _, served in chunks]))
        expected = np.concatenate([served.expected_loss for _, served in chunks])
        surprise = self._surprise(losses, expected)
        overlay = replace(
            overlay,
            corrector=corrector,
            recent_loss=self.rows.recent_loss(losses),
            loss_factor=overlay.loss_factor * surprise,
            relief=self._relief(losses, expected * surprise),
        )
        if not (isinstance(task, Classification) or trained.selector.space.inputs.sees_predictions):
            return overlay
        monitor, policy = trained.selector.monitor, overlay.policy
        assert monitor
        validation = list(trained.uncorrected(monitor.features, monitor.columns))
        usual = _scores(trained, validation, monitor.label, is_corrected=False)
        scores = _scores(self.model, chunks, self.rows.label, is_corrected=corrector is not None)

        def threshold(before: float, old: np.ndarray, new: np.ndarray) -> float:
            """Calibrate on the validation rows and the late ones that these masks keep."""
            weight, known = self.rows.weight[new], usual[old & np.isfinite(usual)]
            period = None if self.period is None else pd.factorize(self.period[new])[0]
            known = known if len(known) else np.array([before])
            return ScoreWindow(
                before, known, scores[new], weight / weight.mean(), period, policy.coverage
            ).threshold()

        if not isinstance(task, Classification):
            every = np.ones(len(usual), bool), np.ones(len(scores), bool)
            factor = threshold(policy.interval_factor, *every)
            return replace(overlay, policy=policy.but(interval_factor=factor))
        bars = np.broadcast_to(overlay.least_probability, len(task.classes)).astype(float)
        for at in np.unique(self.rows.label).astype(int):
            own = self.rows.label == at
            moved = -threshold(-bars[at], monitor.label == at, own)
            # A class that was in every set for want of rows stays there until it has enough.
            if bars[at] or can_promise(own.sum(), policy.coverage):
                bars[at] = moved
        return replace(overlay, least_probability=bars)

    def _corrected(self) -> tuple[Corrector | None, Chunks]:
        """Return the corrector if it pays on folds that it was not fitted on, and those answers."""
        model, label, loss = self.model, self.rows.label, self.model.selector.space.task.loss
        plain = [chunk for fold in self.chunks for chunk in fold]
        if model.selector.policy.keeps_order:  # which its trees would break
            return None, plain
        inputs = np.vstack([model.evidence(*chunk) for chunk in plain])
        estimate = estimates([served for _, served in plain])

        def fit(without: int | None) -> Corrector | None:
            kept = (weight := self.weight(without)) > _FADED * weight.max()
            return Corrector.fit(inputs[kept], estimate[kept], label[kept], weight[kept], loss)

        tried = [
            (near, model.corrected(near, served, corrector))
            for fold, corrector in zip(self.chunks, map(fit, range(len(self.chunks))), strict=True)
            for near, served in fold
        ]
        before, weight = loss(label, estimate), self.weight()
        gain = (1 - _LEAST_GAIN) * before - loss(label, estimates([each for _, each in tried]))
        block = pd.factorize(self.rows.block)[0]
        sums, sizes = np.bincount(block, gain * weight), np.bincount(block, weight)
        pays = sums.sum() / sizes.sum() > margin(sums, sizes, _CONFIDENCE)
        return (corrector, tried) if pays and (corrector := fit(None)) else (None, plain)

    def _surprise(self, losses: np.ndarray, expected: np.ndarray) -> float:
        """Divide the real loss by the expected one, with the validation rows in both."""
        weight, usual = self.weight(), self.model.selector.decision.usual_loss or 0
        usual *= score_window.validation_weight(weight, self.period)
        return float((losses @ weight + usual) / ((expected @ weight + usual) or 1)) or 1

    def _relief(self, losses: np.ndarray, expected: np.ndarray) -> float:
        """Return the factor, at most 1, by which the newest rows' loss is below what was expected.

        One hard period raises the expected loss for long after it has passed.
        """
        weight = self.rows.weight * self.rows.newest(RECENT_ROWS)
        if self.period is None or np.count_nonzero(weight) < RECENT_ROWS:
            return 1
        return min(float(losses @ weight / (expected @ weight or np.inf)), 1)


def _scores(model: Predictor, chunks: Chunks, label: np.ndarray, is_corrected: bool) -> np.ndarray:
    selector, estimate = model.selector, estimates([served for _, served in chunks])
    if isinstance(selector.space.task, Classification):
        return np.asarray(-estimate[np.arange(len(label)), label.astype(int)])
    spread = np.hstack(
        [
            cast(OfNumbers, near).spread(selector.policy, served.estimate if is_corrected else None)
            for near, served in chunks
        ]
    )
    floor = selector.policy.least_spread * selector.space.single_best.scale
    return intervals.needed_factor(spread, label, floor)
