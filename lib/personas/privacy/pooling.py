"""Replace a model's indexed rows by cells, from which no row can be worked out.

Anyone who has the encoder can invert a row's embedding, and its residual gives away its label. A
cell has only the means of five rows or more.
"""

import math
from dataclasses import replace

import numpy as np

from personas.config import IndexSettings
from personas.ensemble.baselines import RawNeighbours
from personas.ingest.levels import FEWEST_SHARING
from personas.model.outcome_overlay import OutcomeOverlay
from personas.model.overlay import Overlay
from personas.model.predictor import Predictor
from personas.model.selector import Selector
from personas.neighbours.index import NeighbourIndex
from personas.neighbours.indexing import RECALL_QUERIES, build_index
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.policy import Policy
from personas.neighbours.rules import NeighbourRule
from personas.privacy.cells import Cells
from personas.routing.budget import Budgeting, Offers
from personas.tasks.task import Classification, Regression, Task


def pooled(model: Predictor) -> Predictor:
    """Return the model with cells for its trained and late rows, and without withdrawn ones."""
    overlay, base = model.overlay, model.as_trained()
    selector = model.selector if isinstance(overlay, Overlay) else base.selector
    positions, embeddings = selector.index.entries()
    rows = selector.indexed[positions]
    cells = Cells.of(_points(embeddings, rows, selector), rows.weight)
    centres, policy = cells.means(embeddings), _for_cells(selector.policy)
    index, _ = build_index(
        centres, centres[:RECALL_QUERIES], policy.widest_k, IndexSettings(), "cpu"
    )
    scheduler, decision = selector.scheduler, selector.decision
    if isinstance(decision.baseline, RawNeighbours):
        decision = replace(decision, baseline=_pooled_baseline(decision.baseline))
    selector = replace(
        selector,
        index=index,
        indexed=_pooled_rows(rows, cells, selector.space.task, policy.lump),
        policy=policy,
        decision=decision,
        novelty=selector.novelty.model_copy(update={"nearest": 1}),
        budgeting=_pooled_offers(selector.budgeting),
        scheduler=scheduler and replace(scheduler, rule=_fewer(scheduler.rule)),
    )
    if isinstance(overlay, OutcomeOverlay):
        revision = overlay.revision
        nearest = index.search(revision.basis.landmarks.astype(np.float32), 1).positions[:, 0]
        overlay = replace(
            overlay,
            revision=replace(
                revision,
                basis=replace(revision.basis, landmarks=centres[nearest]),
                levels=cells.means(revision.levels[positions, None])[:, 0],
            ),
            policy=_for_cells(overlay.policy),
            decision=replace(
                overlay.decision, baseline=overlay.decision.baseline and decision.baseline
            ),
            novelty=selector.novelty,
            budgeting=_pooled_offers(overlay.budgeting),
        )
    elif overlay:  # only its corrector is not in the selector by now
        none = {"index": None, "indexed": selector.indexed[:0], "replaced": np.empty(0, int)}
        overlay = replace(overlay, **none, policy=policy, novelty=selector.novelty)  # type: ignore[arg-type]
    return replace(base, selector=selector).with_overlay(overlay)


def _points(embeddings: np.ndarray, rows: IndexedRows, selector: Selector) -> np.ndarray:
    """Return the points by whose nearness rows are pooled into cells.

    A schedule needs cells whose rows also have like runtimes, or a mean would hide them.
    """
    if not selector.scheduler:
        return embeddings
    runtimes = np.log1p(rows.errors + np.asarray(rows.labels)[:, None])
    scale = np.sqrt(embeddings.var(axis=0).sum() / (runtimes.var(axis=0).sum() or 1))
    return np.hstack([embeddings, scale * runtimes], dtype=np.float32)


def _pooled_rows(rows: IndexedRows, cells: Cells, task: Task, lump: float | None) -> IndexedRows:
    residual, spread = cells.means(rows.residual), None
    if isinstance(task, Classification) and rows.residual.shape[1] == 1:
        residual = cells.means(rows.residual == np.arange(len(task.classes)))
    elif isinstance(task, Regression):
        residual = cells.middles(rows.residual) if task.loss.quantile == 0.5 else residual
        spread = cells.spreads(rows.residual, residual)
    labels = None if rows.labels is None else cells.means(rows.labels[:, None])[:, 0]
    lumped = None if lump is None else cells.means(rows.in_lump(lump)[:, None])[:, 0]
    return IndexedRows(
        cells.means(rows.errors), residual, cells.weights, None, labels, spread, lumped
    )


def _pooled_baseline(baseline: RawNeighbours) -> RawNeighbours:
    cells = Cells.of(features := baseline.index.entries()[1])
    index = NeighbourIndex.exact(cells.means(features))
    k = min(math.ceil(baseline.k / FEWEST_SHARING), len(cells.sizes))
    return replace(baseline, index=index, errors=cells.means(baseline.errors), k=k)


def _pooled_offers(budgeting: Budgeting | None) -> Budgeting | None:
    """Pool what is expected of the validation rows, whose costs would tell their lengths."""
    if budgeting is None:
        return None
    budgeting = replace(budgeting, rule=_fewer(budgeting.rule))
    if not (usual := budgeting.usual):
        return budgeting
    gaps = usual.regrets - usual.regrets.mean(axis=1, keepdims=True)
    cells = Cells.of(np.hstack([each / (each.std() or 1) for each in (gaps, usual.costs)]))
    means = (cells.means(each).astype(float) for each in (usual.regrets, usual.costs))
    return replace(budgeting, usual=Offers(*means))


def _for_cells(policy: Policy) -> Policy:
    rules = {name: getattr(policy, name) for name in ("pick", "blend", "ranks_by")}
    fewer = {name: rule and _fewer(rule) for name, rule in rules.items()}
    return policy.but(widest_k=math.ceil(policy.widest_k / FEWEST_SHARING), **fewer)


def _fewer(rule: NeighbourRule) -> NeighbourRule:
    """Ask for as many cells as hold the rule's number of rows."""
    return rule.model_copy(update={"k": math.ceil(rule.k / FEWEST_SHARING)})
