"""What every method has: what it sees, how it trains, and how neighbours become a choice."""

import logging
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from personas.config import Rule, Settings, Training
from personas.errors import SettingsError
from personas.selection import tuning
from personas.selection.decision import Decision, Rival
from personas.selection.indexing import build_index
from personas.selection.neighbourhoods import IndexedRows
from personas.selection.novelty import Novelty
from personas.selection.rules import NeighbourRule, Policy
from personas.selection.schedules import Scheduler
from personas.selection.selector import Selector
from personas.selection.space import Space
from personas.selection.training_data import TrainingData
from personas.tasks.examples import Validation
from personas.tasks.task import Task

log = logging.getLogger(__name__)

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
    usual: ClassVar[dict[str, Any]]  # for the training settings that are unset

    def __post_init__(self) -> None:
        select, name = self.settings.select, self.settings.method
        if re.search(self.barred, select.rule or ""):
            raise SettingsError(f"select.rule: here method {name} takes {', '.join(self.rules)}")
        if select.cost_weight and (not self.weighs_costs or select.rule == "vote"):
            raise SettingsError("select.cost_weight needs method route, and a rule other than vote")
        if select.serve == "blend" and not self.sees_predictions:
            raise SettingsError(f"select.serve: method {name} has no blend; use informed")

    @abstractmethod
    def fit_space(
        self, data: TrainingData, checkpoint: Checkpoint | None = None
    ) -> tuple[Space, dict[str, Any]]:
        """Train the encoder and the anchor. Also returns what happened."""

    @property
    def training(self) -> Training:
        return Training(**self.usual | self.settings.train.model_dump(exclude_none=True))

    def resume(self, checkpoint: Checkpoint | None) -> tuple[Any, int, bytes | None, Any]:
        """A trainer's last arguments: its device and seed, and how it resumes and saves."""
        from personas.embedding.trainer import choose_device  # selection needs no torch

        def on_check(check: object, state: bytes) -> None:
            if checkpoint:
                checkpoint.put(state)
                log.info(check)

        device = choose_device(self.settings.device)
        resumed = checkpoint.get() if checkpoint else None
        log.info(f"Training on {device.type}" + ", resuming from its checkpoint" * bool(resumed))
        return device, self.settings.seed, resumed, on_check

    def feature_axes(self, inputs: np.ndarray) -> np.ndarray:
        """The principal ones, whitened."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(inputs, rowvar=False)))
        whitened = axes / np.sqrt(np.abs(variances) + 1e-3 * variances.max() + 1e-12)
        return np.asarray(whitened[:, -_FEATURE_AXES:])

    def neighbour_rules(self, space: Space, only: Rule | None = None) -> list[NeighbourRule]:
        """The preferred one first: on few validation rows, the bare minimum is often a fluke."""
        ks = sorted(set(self.settings.select.k), key=self.k_preference)
        usable = [rule for rule in self.rules if space.weighs_by_distance or "softmax" not in rule]
        return [NeighbourRule(rule=rule, k=k) for rule in ([only] if only else usable) for k in ks]

    def k_preference(self, k: int) -> int:
        return -k

    def scheduler(self, data: TrainingData) -> Scheduler | None:
        return None

    def decide(self, trial: tuning.Trial, space: Space) -> dict[str, Any]:
        """The parts of the policy that validation rows settle."""
        select = self.settings.select
        options = self.neighbour_rules(space, select.rule)
        return {"pick": trial.choose(options, trial.pick_losses, select.confidence)}

    def fit_selector(
        self,
        data: TrainingData,
        space: Space,
        embeddings: np.ndarray,
        indexed: IndexedRows,
        costs: np.ndarray | float = 0,
        novelty: Novelty | None = None,
        rivals: Mapping[str, Rival] | None = None,
    ) -> tuple[Selector, dict[str, Any]]:
        """Index the train rows and settle what is served. Also returns what was measured."""
        settings, probes = self.settings, data.tuning[:_RECALL_QUERIES]
        k = max(settings.select.k)
        queries = space.place(probes.features, probes.predictions).embedding
        index, facts = build_index(
            embeddings, queries, k, settings.index, settings.device, data.side_by_side
        )
        errors = data.reference.errors_in_use()
        penalties = settings.select.cost_weight * np.broadcast_to(costs, errors.shape)
        policy = Policy(
            standing=np.argsort(errors + penalties, kind="stable").tolist(),
            widest_k=k,
            pick=self.neighbour_rules(space)[0],
            penalties=penalties.tolist(),
            spread="softmax_replay" if space.weighs_by_distance else "replay",
            coverage=settings.select.coverage,
        )
        decision = Decision(constant=self.task.constant(data.known))
        selector = Selector(space, index, indexed, policy, None, novelty or Novelty(), decision)
        selector = replace(selector, scheduler=self.scheduler(data)).with_label_range()
        if (validation := data.validation) is None:
            return selector, facts

        held = validation.examples
        chunks = list(selector.look_up(held.features, held.predictions))
        trial = tuning.Trial(validation, chunks, selector.policy)
        trial = replace(trial, policy=trial.policy.model_copy(update=self.decide(trial, space)))
        remote = np.concatenate([selector.novelty.remoteness(near.neighbours) for near in chunks])
        shares = np.bincount(trial.picks(trial.policy.pick), minlength=len(errors)) / len(held)
        novelty = selector.novelty.learn(held, remote, shares)
        selector = replace(selector, policy=trial.policy, novelty=novelty)
        decision = tuning.decide(selector, trial, rivals or {}, settings.select, data.side_by_side)
        return replace(selector, decision=decision), facts | self._coverage(validation)

    def fit(self, data: TrainingData) -> Selector:
        """Both steps, where every train row is at hand."""
        space, _ = self.fit_space(data)
        embeddings, *indexed = space.entries(data.train)
        rows = replace(IndexedRows(*indexed), labels=data.train.label)
        return self.fit_selector(data, space, embeddings, rows)[0]

    def _coverage(self, validation: Validation) -> dict[str, float]:
        """What conformal calibration can promise, if that is less than was asked."""
        rows, asked = int(validation.calibrates.sum()), self.settings.select.coverage
        is_used = {"lower", "classes"} & set(self.task.columns(self.sees_predictions))
        if not is_used or (most := rows / (rows + 1)) >= asked - 1e-12:
            return {}
        log.warning(
            f"select.coverage asks for {asked:g}, and {rows:,} calibration rows can promise only "
            f"{most:.4g}. It needs {math.ceil(asked / (1 - asked) - 1e-6):,}, which is half of the "
            "validation rows; bring more rows or raise split.validation_share"
        )
        return {"promised_coverage": most}
