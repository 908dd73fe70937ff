"""What every method has: what it sees, how it trains, and how neighbours become a choice."""

import logging
import re
from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from personas.config import Rule, Settings, SpaceWeights
from personas.embedding import pair_rules
from personas.errors import SettingsError
from personas.selection import tuning
from personas.selection.anchor import Anchor
from personas.selection.cost_anchor import CostAnchor
from personas.selection.neighbours import build_index
from personas.selection.novelty import Novelty
from personas.selection.rules import IndexedRows, NeighbourRule, Policy
from personas.selection.selector import Selector
from personas.selection.space import EncoderInputs, Space
from personas.selection.training_data import Ends, TrainingData
from personas.tasks.examples import Baseline, Examples
from personas.tasks.task import Task

log = logging.getLogger(__name__)

_WATCHED_ROWS = 20_000
_RECALL_QUERIES = 300
_FEATURE_AXES = 16


class Checkpoint(Protocol):
    def get(self) -> bytes | None: ...
    def put(self, content: bytes) -> None: ...


@dataclass(frozen=True)
class Method(ABC):
    task: Task
    settings: Settings

    sees_predictions: ClassVar[bool] = False
    weighs_costs: ClassVar[bool] = False
    rules: ClassVar[tuple[Rule, ...]]  # the preferred one first
    barred: ClassVar[str] = "anchor"  # in the names of the rules that it cannot follow, a pattern
    spaces: ClassVar[tuple[SpaceWeights, ...]]  # for validation to choose among
    usual_layers: ClassVar[tuple[int, ...]] = (128, 128, 16)

    def __post_init__(self) -> None:
        select, name = self.settings.select, self.settings.method
        if re.search(self.barred, select.rule or ""):
            raise SettingsError(f"select.rule: here method {name} takes {', '.join(self.rules)}")
        if select.cost_weight and (not self.weighs_costs or select.rule == "vote"):
            raise SettingsError("select.cost_weight needs method route, and a rule other than vote")

    @abstractmethod
    def targets(self, rows: Examples, baseline: Baseline) -> np.ndarray:
        """What the network predicts from each row's embedding, beside its pair loss."""

    @abstractmethod
    def fit_anchor(self, train: Examples, baseline: Baseline) -> Anchor | CostAnchor | None:
        """The estimate that neighbours then correct."""

    @property
    def layers(self) -> list[int]:
        return self.settings.train.layers or list(self.usual_layers)

    def inputs(self, train: Examples, baseline: Baseline) -> EncoderInputs:
        return EncoderInputs(baseline, self.sees_predictions).binned(train)

    def watched(self, data: TrainingData, ends: Ends) -> np.ndarray:
        """The shard on which training is stopped. Its loss has no pair term."""
        rows = ends(data.tuning[:_WATCHED_ROWS])
        return pair_rules.as_shard(rows, np.roll(rows, 1, axis=0), positive=np.ones(len(rows)))

    def feature_axes(self, variances: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """The principal ones, whitened."""
        whitened = axes / np.sqrt(np.abs(variances) + 1e-3 * variances.max() + 1e-12)
        return np.asarray(whitened[:, -_FEATURE_AXES:])

    def neighbour_rules(self, only: Rule | None = None) -> list[NeighbourRule]:
        """The preferred one first: on few validation rows, the bare minimum is often a fluke."""
        ks = sorted(set(self.settings.select.k), key=self.k_preference)
        return [
            NeighbourRule(rule=rule, k=k) for rule in ([only] if only else self.rules) for k in ks
        ]

    def k_preference(self, k: int) -> int:
        return -k

    def decide(self, trial: tuning.Trial, baseline: Baseline) -> dict[str, Any]:
        """The parts of the policy that validation rows settle."""
        select = self.settings.select
        options = self.neighbour_rules(select.rule)
        return {"pick": trial.choose(options, trial.pick_losses, select.confidence)}

    def fit_space(
        self, data: TrainingData, checkpoint: Checkpoint | None = None
    ) -> tuple[Space, dict[str, Any]]:
        """Train the encoder and the anchor. Also returns what happened."""
        from personas.embedding.trainer import Check, choose_device, train_encoder  # needs torch

        settings, train, baseline = self.settings, data.train, Baseline.of(data.mean_errors)
        inputs, device = self.inputs(train, baseline), choose_device(settings.device)

        def ends(rows: Examples) -> np.ndarray:
            seen = inputs.of(rows.features, rows.predictions)
            return np.hstack([seen, self.targets(rows, baseline)], dtype=np.float32)

        def on_check(check: Check, state: bytes) -> None:
            if checkpoint:
                checkpoint.put(state)
                log.info(check)

        (shards, pairs), resumed = data.pairs(ends), checkpoint.get() if checkpoint else None
        log.info(f"Training on {device.type}" + ", resuming from its checkpoint" * bool(resumed))
        targets = self.targets(train[:1], baseline).shape[1]
        watched, how = self.watched(data, ends), (settings.train, device, settings.seed)
        with closing(shards):
            encoder, history = train_encoder(
                shards, pairs, watched, self.layers, targets, *how, resumed, on_check
            )

        anchor = self.fit_anchor(train, baseline) if settings.train.anchor else None
        seen = inputs.of(train.features, train.predictions)[:, : train.features.shape[1]]
        axes = self.feature_axes(*np.linalg.eigh(np.atleast_2d(np.cov(seen, rowvar=False))))
        candidates = [settings.train.space] if settings.train.space else list(self.spaces)
        space = Space(self.task, inputs, encoder, anchor, axes)
        space, weights = tuning.weigh_space(
            space, candidates, train, data.tuning, max(settings.select.k)
        )
        facts = {"device": device.type, "steps": history[-1].step, "space": weights.model_dump()}
        return space, facts | {"history": list(map(asdict, history))}

    def fit_selector(
        self,
        data: TrainingData,
        space: Space,
        embeddings: np.ndarray,
        indexed: IndexedRows,
        costs: np.ndarray | float = 0,
        watched: tuple[int, ...] = (),
        persona_rows: Examples | None = None,
    ) -> tuple[Selector, dict[str, Any]]:
        """Index the train rows and settle how neighbours decide. Also returns what was measured."""
        settings, probes, k = (
            self.settings,
            data.tuning[:_RECALL_QUERIES],
            max(self.settings.select.k),
        )
        queries = space.place(probes.features, probes.predictions).embedding
        index, facts = build_index(embeddings, queries, k, settings.index, settings.device)
        penalties = settings.select.cost_weight * np.broadcast_to(costs, data.mean_errors.shape)
        policy = Policy(
            standing=np.argsort(data.mean_errors + penalties, kind="stable").tolist(),
            widest_k=k,
            pick=self.neighbour_rules()[0],
            penalties=penalties.tolist(),
            coverage=settings.select.coverage,
        )
        selector = Selector(space, index, indexed, policy, novelty=Novelty(watched=watched))
        if (validation := data.validation) is None:
            return selector, facts

        held = validation.examples
        trial = tuning.Trial(
            validation, list(selector.look_up(held.features, held.predictions)), policy
        )
        policy = policy.model_copy(update=self.decide(trial, space.baseline))
        remote = np.concatenate(
            [selector.novelty.remoteness(near.neighbours) for near in trial.chunks]
        )
        shares = np.bincount(trial.picks(policy.pick), minlength=len(penalties)) / len(held)
        selector = replace(
            selector, policy=policy, novelty=selector.novelty.learn(held.features, remote, shares)
        )
        if persona_rows:
            personas = tuning.find_personas(selector, trial, persona_rows, settings.seed)
            selector = replace(selector, personas=personas)
        return selector, facts

    def fit(self, data: TrainingData) -> Selector:
        """Both steps, where every train row is at hand."""
        space, _ = self.fit_space(data)
        embeddings, errors, leftover = space.entries(data.train)
        return self.fit_selector(data, space, embeddings, IndexedRows(errors, leftover))[0]
