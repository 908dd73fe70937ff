"""Define what the pipeline asks of a method."""

from typing import Any, ClassVar, Protocol

from personas.config import RuleName, Settings, Training
from personas.embedding.progress import Checkpoint
from personas.embedding.training_data import TrainingData
from personas.errors import SettingsError
from personas.methods.trial import Trial
from personas.neighbours.policy import Policy
from personas.neighbours.rules import RULES, Evidence, NeighbourRule
from personas.neighbours.space import Space
from personas.tasks.task import Task

Facts = dict[str, Any]  # what happened, for the run's record


class Method(Protocol):
    """A method learns a space, and settles how a row's neighbours in it choose an algorithm."""

    sees_predictions: ClassVar[bool]  # if so, every algorithm runs on every row
    weighs_costs: ClassVar[bool]
    learns_from_pairs: ClassVar[bool]
    rules: ClassVar[tuple[RuleName, ...]]  # those that it tries, the preferred one first
    training_defaults: ClassVar[dict[str, Any]]

    @property
    def task(self) -> Task: ...

    @property
    def settings(self) -> Settings: ...

    def fit_space(
        self, data: TrainingData, checkpoint: Checkpoint | None = None
    ) -> tuple[Space, Facts]:
        """Train the encoder and the base model."""

    def neighbour_rules(self, space: Space, only: RuleName | None = None) -> list[NeighbourRule]:
        """Return the rules to try, each with its number of neighbours.

        The preferred one is first.
        """

    def settle_policy(self, trial: Trial, space: Space) -> Policy:
        """Choose among those rules on validation rows."""


def training_settings(method: Method) -> Training:
    """Return the user's settings for training, and the method's own where there are none."""
    given = method.settings.train.model_dump(exclude_none=True)
    return Training(**method.training_defaults | given)


def rules_to_try(
    method: Method, space: Space, only: RuleName | None, ks: list[int] | None = None
) -> list[NeighbourRule]:
    """Return each of the method's rules that the space allows, at each k.

    By default the largest leads.
    """
    usable = [
        name for name in method.rules if space.weighs_by_distance or not RULES[name].is_trained_for
    ]
    ks = ks or sorted(set(method.settings.select.k), reverse=True)
    return [NeighbourRule(rule=name, k=k) for name in ([only] if only else usable) for k in ks]


def check_settings(method: Method) -> None:
    """Refuse the settings that this method cannot follow."""
    select, name = method.settings.select, method.settings.method
    at_hand = {Evidence.PLACES, Evidence.ERRORS, *(RULES[each].evidence for each in method.rules)}
    asked = RULES[select.rule].evidence if select.rule else Evidence.ERRORS
    if asked not in at_hand:
        raise SettingsError(f"select.rule: here method {name} takes {', '.join(method.rules)}")
    if select.cost_weight and (not method.weighs_costs or asked is Evidence.PLACES):
        raise SettingsError("select.cost_weight needs method route, and a rule other than vote")
    if select.serve == "blend" and not method.sees_predictions:
        raise SettingsError(f"select.serve: method {name} has no blend; use informed")
