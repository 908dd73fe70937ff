"""Define the names under which classes and their fields are stored.

They are the format, and never change.

A class may move freely. A renamed class or field gets an entry here, a deleted field is listed as
retired, and a new one needs a default.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from personas.base_models.classes import ClassBaseModel
from personas.base_models.costs import CostBaseModel
from personas.base_models.ensemble import Ensemble
from personas.base_models.numbers import NumberBaseModel
from personas.embedding.encoder import Binning, Encoder
from personas.ensemble.baselines import Average, ErrorForest, RawNeighbours, Stack
from personas.ensemble.decision import Decision
from personas.ensemble.tuned_boosting import Refitted
from personas.features.blocks import Blocks
from personas.features.categories import Category
from personas.features.decoding import Decoder
from personas.features.encoding import Encoding
from personas.features.inputs import InputRecord
from personas.ingest.schema import Column
from personas.model.corrector import Corrector
from personas.model.measured import Measured
from personas.model.outcome_overlay import OutcomeOverlay
from personas.model.overlay import Overlay
from personas.model.selector import Selector
from personas.monitoring.holdout import Holdout
from personas.monitoring.monitor import Monitor
from personas.neighbours.neighbourhoods import IndexedRows
from personas.neighbours.novelty import Novelty
from personas.neighbours.policy import Policy
from personas.neighbours.revision import Basis, Revision
from personas.neighbours.rules import NeighbourRule
from personas.neighbours.space import EncoderInputs, Space
from personas.pool.boosted import CatBoostModel
from personas.pool.boosting import BoostedTrees
from personas.pool.classic import Exponential, Linear, NaiveBayes, WeightedMedian
from personas.pool.custom import FittedModel
from personas.pool.fitted import Bag, Classifier, Regressor
from personas.pool.forest import Forest
from personas.pool.generated.crosses import Cross
from personas.pool.generated.features import GeneratedFeatures, OnGeneratedFeatures
from personas.pool.generated.formulas import Formulas, Units
from personas.pool.in_time.level import Level
from personas.pool.in_time.links import Factor, Odds, Shift
from personas.pool.in_time.outlook import Outlook
from personas.pool.labelled import PoolRows
from personas.pool.large.network import LargeNetwork
from personas.pool.level_statistics import Combination, LevelStatistics
from personas.pool.named_columns import NamedColumns
from personas.pool.network import NetworkInputs, NetworkModel
from personas.pool.oblivious import ObliviousTrees
from personas.pool.pool import Pool
from personas.pool.preparation import Preparation, Scaling
from personas.pool.published import Perceptron
from personas.pool.second_settings import Mixture
from personas.reasons.attribution import Attribution
from personas.reasons.shapley import ShapleyTables
from personas.routing.budget import Budgeting, Offers
from personas.routing.duels import Duels
from personas.routing.exploration import Experience
from personas.routing.schedules import Scheduler
from personas.segments.descriptions import Among, Between, Description, Topic
from personas.segments.personas import Personas, Profiler
from personas.store.legacy import format3
from personas.tasks.decision_rule import DecisionRule
from personas.tasks.examples import SingleBest
from personas.tasks.losses import (
    AbsoluteError,
    Correction,
    LogLoss,
    Pinball,
    PoissonDeviance,
    SquaredError,
    TweedieDeviance,
    ZeroOne,
)
from personas.tasks.not_run import NotRun
from personas.tasks.task import Classification, PerformanceTable, Regression


@dataclass(frozen=True)
class Kind:
    """Say how one class is stored. In a pydantic record, the field names hold at any depth."""

    name: str
    cls: Any
    field_names: Mapping[str, str] = field(default_factory=dict)  # from today's to the stored
    retired: tuple[str, ...] = ()  # stored fields that nothing uses any more

    def fields_of(self, value: Any) -> dict[str, Any]:
        """Return the value's fields, under their stored names."""
        if isinstance(value, BaseModel):
            return dict(_renamed(value.model_dump(mode="json"), self.field_names))
        names = (each.name for each in dataclasses.fields(value))
        return {self.field_names.get(name, name): getattr(value, name) for name in names}

    def build(self, stored: Mapping[str, Any]) -> Any:
        """Make today's object from stored fields."""
        names = {then: now for now, then in self.field_names.items()}
        kept = {name: each for name, each in stored.items() if name not in self.retired}
        if hasattr(self.cls, "model_validate"):
            return self.cls.model_validate(_renamed(kept, names))
        return self.cls(**{names.get(name, name): each for name, each in kept.items()})


def _renamed(record: Any, names: Mapping[str, str]) -> Any:
    if not isinstance(record, dict):
        return record
    return {names.get(key, key): _renamed(each, names) for key, each in record.items()}


_SINGLE_BEST = {"single_best": "baseline"}
_RULE = {"base_share": "anchor_share"}
_POLICY = _RULE | {
    "overall_ranking": "standing",
    "interval_factor": "stretch",
    "least_spread": "least_reach",
    "base_power": "anchor_power",
}
# These are stored under the names that they have today.
_AS_CALLED = (
    *(Column, Encoding, InputRecord, Decoder, Blocks, Holdout, Pool, PoolRows, Regressor),
    *(Classifier, Scaling, Bag, BoostedTrees, CatBoostModel, NetworkModel, NetworkInputs, Linear),
    *(Perceptron, NaiveBayes, WeightedMedian, FittedModel, Forest, ObliviousTrees, Binning),
    *(Encoder, Ensemble, Selector, Novelty, Budgeting, Offers, Monitor, Scheduler, Duels),
    *(Measured, Overlay, OutcomeOverlay, Revision, Experience, NotRun, Corrector, Personas),
    *(Profiler, Description, Between, Among, Topic, RawNeighbours, ErrorForest, Average, Refitted),
    *(Correction, Regression, Classification, PerformanceTable, AbsoluteError, SquaredError),
    *(Pinball, PoissonDeviance, LogLoss, ZeroOne, Category, LargeNetwork),
    *(Outlook, Level, Shift, Factor, Odds, TweedieDeviance, Exponential, NamedColumns),
    *(Attribution, ShapleyTables, LevelStatistics, Combination, Mixture, OnGeneratedFeatures),
    *(GeneratedFeatures, Units, Formulas, Cross),
)
_SPACE = {"base_model": "anchor", "base_limit": "anchor_reach", "base_share": "anchor_share"}
_TABLE = (
    *(Kind(each.__name__, each) for each in _AS_CALLED),
    Kind("Inputs", Preparation),
    Kind("Space", Space, _SPACE),
    Kind("EncoderInputs", EncoderInputs, _SINGLE_BEST),
    Kind("Baseline", SingleBest),
    Kind("Anchor", NumberBaseModel, _SINGLE_BEST),
    Kind("ClassAnchor", ClassBaseModel),
    Kind("CostAnchor", CostBaseModel, _SINGLE_BEST),
    Kind("IndexedRows", IndexedRows, {"residual": "leftover"}, retired=("added",)),
    Kind("Policy", Policy, _POLICY),
    Kind("Decision", Decision, {"baseline": "rival", "given_rule": "given_stakes"}),
    Kind("Stakes", DecisionRule),
    Kind("Basis", Basis, {"bandwidth": "reach"}),
    Kind("NeighbourRule", NeighbourRule, _RULE),
    Kind("Stack", Stack, _SINGLE_BEST),
    Kind("TunedBoosting", format3.TunedBoosting),
)
# These are no longer written. A function makes today's object from their fields.
_EARLIER = (Kind("Preparation", format3.preparation),)

KINDS = {kind.name: kind for kind in (*_TABLE, *_EARLIER)}
OF_CLASS = {kind.cls: kind for kind in _TABLE}
