"""Define what the pipeline asks of a method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from personas.config import RuleName, Settings, SpaceWeights, Training
from personas.embedding.progress import Checkpoint
from personas.embedding.training_data import TrainingData
from personas.errors import SettingsError
from personas.methods.trial import Trial
from personas.neighbours.policy import Policy
from personas.neighbours.rules import RULES, Evidence, NeighbourRule
from personas.neighbours.space import Space
from personas.tasks.losses import aims_at_mean
from personas.tasks.task import Task

Facts = dict[str, Any]  # what happened, for the run's record
Learnt = tuple[Space, Facts]


@dataclass(frozen=True)
class Method(ABC):
    """Learn a space, and settle how a row's neighbours in it choose an algorithm."""

    task: Task
    settings: Settings

    sees_predictions: ClassVar[bool] = False  # if so, every algorithm runs on every row
    weighs_costs: ClassVar[bool] = False
    learns_from_pairs: ClassVar[bool] = False
    rules: ClassVar[tuple[RuleName, ...]]  # those that it tries, the preferred one first
    training_defaults: ClassVar[dict[str, Any]]

    @abstractmethod
    def fit_space(self, data: TrainingData, checkpoint: Checkpoint | None = None) -> Learnt:
        """Train the encoder and the base model."""

    @abstractmethod
    def settle_policy(self, trial: Trial, space: Space) -> Policy:
        """Choose among the `neighbour_rules` on validation rows."""

    def neighbour_rules(self, space: Space, only: RuleName | None = None) -> list[NeighbourRule]:
        """Return each rule that the space allows at each k, with the preferred one first."""
        usable = (n for n in self.rules if space.weighs_by_distance or not RULES[n].is_trained_for)
        return [NeighbourRule(rule=n, k=k) for n in ([only] if only else usable) for k in self.ks]

    @property
    def ks(self) -> list[int]:
        """Return the numbers of neighbours to try, with the preferred one first."""
        return sorted(set(self.settings.select.k), reverse=True)


def training_settings(method: Method) -> Training:
    """Return the user's settings for training, and the method's own where there are none."""
    given = method.settings.train.model_dump(exclude_none=True)
    return Training(**method.training_defaults | given)


def check_settings(method: Method) -> None:
    """Refuse the settings that this method cannot follow."""
    select, name = method.settings.select, method.settings.method
    at_hand = {Evidence.PLACES, Evidence.ERRORS, *(RULES[each].evidence for each in method.rules)}
    asked = RULES[select.rule].evidence if select.rule else Evidence.ERRORS
    if asked not in at_hand:
        raise SettingsError(f"select.rule: here method {name} takes {', '.join(method.rules)}")
    if select.cost_weight and (not method.weighs_costs or asked is Evidence.PLACES):
        raise SettingsError("select.cost_weight needs method route, and a rule other than vote")
    _check_prices(method)
    if select.serve == "blend" and not method.sees_predictions:
        raise SettingsError(f"select.serve: method {name} has no blend; use informed")


def _check_prices(method: Method) -> None:
    settings, loss = method.settings, method.task.loss
    if settings.data.exposure and not aims_at_mean(loss):
        raise SettingsError("--exposure needs a loss for totals: poisson, tweedie:POWER or squared")
    space = settings.train.space or SpaceWeights()
    is_plain = not (space.anchor or space.features or settings.pool.published)
    if settings.data.is_ordered and not (
        method.sees_predictions and is_plain and settings.select.serve != "pick"
    ):
        raise SettingsError(
            "--increasing and --decreasing hold only for the blend of method informed, without "
            "select.serve=pick, pool.published, or an anchor or features in train.space"
        )
