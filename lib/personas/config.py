"""Define typed settings, which refuse unknown keys."""

import codecs
import re
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from personas import caps

TIMEOUT_PENALTY = 10  # what a timeout costs, in cutoffs: PAR10

RuleName = Literal[
    "vote",
    "mean_error",
    "weighted",
    "replay",
    "weighted_replay",
    "softmax_replay",
    "weighted_anchor",
]
BaselineName = Literal[
    "raw_neighbours", "error_forest", "average", "stack", "refitted_catboost", "tuned_boosting"
]
_Either = Literal["catboost", "mlp", "random_forest", "gradient_boosting"]
_Regressor = Literal[_Either, "adaboost", "ransac", "sgd", "lasso"]
_Classifier = Literal[_Either, "extra_trees", "logistic", "discriminant", "naive_bayes"]
Algorithm = Literal[_Regressor, _Classifier]
# Those that can be held to an order. CatBoost can, but would lose it when an export is pruned.
_KEEP_ORDER = ("gradient_boosting", "random_forest", "extra_trees")
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ClassName = Annotated[str, BeforeValidator(str)]  # it may come as a number or a truth value

_SECRET = re.compile("(password|secret|api_?key|access_?key|token)$", re.IGNORECASE)


def _known_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError("no such encoding; try utf-8, utf-16, latin-1 or cp1252") from None
    return name


def _column_type(name: str) -> str:
    if name not in ("number", "category", "text", "date") and not re.search("%[yY]", name):
        raise ValueError(
            "use number, category, text, date, or a date format with a year, like %y-%b"
        )
    return name


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def leaves(self) -> dict[str, Any]:
        """Return every setting by its dotted key, as JSON would have it."""
        found = self.model_dump(mode="json")
        for name, field in type(self).model_fields.items():
            if isinstance(field.default, Section):
                del found[name]
                found |= {
                    f"{name}.{key}": leaf for key, leaf in getattr(self, name).leaves().items()
                }
        return found


class DataSettings(Section):
    input: str | None = None
    label: str | None = None
    id: str | None = None
    time: str | None = None
    group: str | None = None
    weight: str | None = None
    exposure: str | None = None
    increasing: list[str] = []
    decreasing: list[str] = []
    drop: list[str] = []
    text: list[str] = []
    segments: list[str] = []
    predictions: list[str] = []
    costs: list[str] = []
    scores: list[str] = []
    algorithm: str | None = None
    propensity: str | None = None
    absent: Literal["failed", "not_run"] = "failed"
    cutoff: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    @property
    def performance(self) -> list[str]:
        """Return the columns of a performance table, which has no label."""
        return self.scores or self.costs

    @property
    def is_weighted(self) -> bool:
        """Tell whether rows have weights. A rate counts by its exposure."""
        return bool(self.weight or self.exposure)

    @property
    def is_ordered(self) -> bool:
        """Tell whether the estimate must rise or fall with some columns."""
        return bool(self.increasing or self.decreasing)

    @property
    def prices(self) -> list[str]:
        """Return the columns of prices. Costs are prices where there are also scores."""
        return self.costs if self.scores else []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.performance and (self.label or self.predictions):
            raise ValueError("--costs and --scores go with no --label or --predictions")
        if self.performance and (self.exposure or self.is_ordered):
            raise ValueError("--exposure, --increasing and --decreasing need a --label")
        if self.propensity and not self.performance:
            raise ValueError("--propensity is for a log of --scores or --costs")
        has_gaps = self.absent == "not_run" or self.propensity
        if self.cutoff and (self.scores or not self.costs or has_gaps):
            raise ValueError("--cutoff needs --costs with every runtime, and no --scores")
        if self.algorithm and not (self.id and len(self.performance) == 1 >= len(self.prices)):
            raise ValueError("--algorithm needs --id, and one column in --costs or --scores")
        if len(self.performance) == 1 and not (self.algorithm or "*" in self.performance[0]):
            raise ValueError("give a column for each algorithm, or --algorithm for a long table")
        return self


class CsvSettings(Section):
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    header: bool | None = None
    max_broken_share: Share = 0.01


class ColumnSettings(Section):
    types: dict[str, Annotated[str, AfterValidator(_column_type)]] = {}
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day_first", "month_first", "year_first"] | None = None
    ignore: list[str] = []
    max_empty_share: Share = 1
    drop_incomplete_rows: bool = False


class TextSettings(Section):
    encoder: str | None = None
    examples: bool = False


class SplitSettings(Section):
    pool_share: float = Field(default=0.15, gt=0, le=0.8)
    pool_rows: PositiveInt = 50_000
    validation_share: float = Field(default=0.1, gt=0, le=0.4)
    test_share: float = Field(default=0.1, gt=0, le=0.4)


class OwnRegressor(Section):
    estimator: str | None = None  # the import path of a class
    model: str | None = None  # a pickle file; in a stored run, the digest of its copy
    parameters: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    columns: list[str] | None = None
    as_given: bool = False  # an unfitted one gets a DataFrame of its columns
    fitted: bool | None = None  # found by looking at the model, unless given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.estimator) == bool(self.model):
            raise ValueError("give either estimator (an import path) or model (a pickle file)")
        if self.estimator and self.fitted:
            raise ValueError("an import path cannot be fitted; give model")
        if secret := next(filter(_SECRET.search, [*self.parameters, *self.grid]), None):
            raise ValueError(
                f"settings are recorded, so have it read {secret} from the environment"
            )
        return self


class PoolSettings(Section):
    algorithms: list[Algorithm] | None = None
    regressors: dict[str, OwnRegressor] = {}
    published: bool = False
    grids: dict[Algorithm, dict[str, list[Any]]] = {}
    folds: int = Field(default=5, ge=2)
    cross_fit: bool | None = None
    effort: float = Field(default=1, gt=0, le=10)
    max_rows: PositiveInt | None = None
    share_rows: int | None = Field(default=None, ge=100)


class NormalizeSettings(Section):
    formula: Literal["riip_mpre", "riip", "regret", "rank", "error"] | None = None
    label_bounds: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.label_bounds and self.label_bounds[0] >= self.label_bounds[1]:
            raise ValueError("label_bounds must be [low, high]")
        return self


class Margins(Section):
    """Set the distances at which two rows count as close, and as far apart.

    These are quantiles of squared distances between random rows, unless they are `absolute`.
    """

    close: Weight = 0.35
    far: Weight = 0.6
    absolute: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.close > self.far:
            raise ValueError("close must not exceed far")
        if self.far > 1 and not self.absolute:
            raise ValueError("a quantile is at most 1; for distances, set absolute to true")
        return self


class PairSettings(Section):
    count: int = Field(default=2_000_000, ge=4)
    per_row: PositiveFloat = 8
    performance: Margins = Margins()
    features: Margins = Margins()


class SpaceWeights(Section):
    """Hold how much each block of the embedding counts in the distance between rows."""

    learnt: Weight = 1
    anchor: Weight = 0
    features: Weight = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.learnt and not self.features:
            raise ValueError("learnt or features must be above 0")
        return self


class TrainSettings(Section):
    epochs: PositiveFloat = 2
    min_steps: PositiveInt | None = None
    batch_pairs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    patience: PositiveInt = 5
    layers: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    margin: PositiveFloat = 1
    pair_weight: Weight = 0.1
    encoders: int = Field(default=1, ge=1, le=8)
    anchor: bool = True
    anchor_rounds: PositiveInt = 400
    max_rows: int = Field(default=250_000, ge=100)
    space: SpaceWeights | None = None


class Training(TrainSettings):
    """Hold the settings for training, with a method's own values where the user set none."""

    min_steps: int
    learning_rate: float
    layers: list[int]


class IndexSettings(Section):
    exact_rows: int = Field(default=50_000, ge=0)
    recall: Share = 0.95
    max_rows: int = Field(default=5_000_000, ge=100)


class SelectSettings(Section):
    k: list[Annotated[int, Field(ge=1, le=2_048)]] = Field(
        default=[3, 5, 16, 32, 128], min_length=1
    )
    rule: RuleName | None = None
    confidence: float = Field(default=0.9, ge=0.5, lt=1)
    coverage: float = Field(default=0.9, gt=0, lt=1)
    costs: dict[str, Weight] = {}
    cost_weight: Weight = 0
    serve: Literal["auto", "pick", "blend", "single"] = "auto"
    positive: ClassName | None = None
    payoff: dict[ClassName, dict[ClassName, FiniteFloat]] = {}

    @pydantic.field_validator("k", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, int) else value


class EvaluateSettings(Section):
    rivals: list[BaselineName] | None = None
    max_rows: int = Field(default=250_000, ge=100)
    boosting_rounds: PositiveInt = 3_000
    forest_rows: int = Field(default=30_000, ge=100)

    @pydantic.field_validator("rivals", mode="before")
    @classmethod
    def _switched(cls, value: Any) -> Any:
        return (
            {True: get_args(BaselineName), False: ()}[value] if isinstance(value, bool) else value
        )


class PublishSettings(Section):
    tolerance: float = Field(default=0, ge=0)


class StorageSettings(Section):
    catalog_schema: str | None = None
    prefix: str = Field(default="", pattern=r"^[A-Za-z0-9_]*$")


class MlflowSettings(Section):
    experiment: str | None = None


class Settings(Section):
    method: str = "informed"
    loss: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**31 - 100)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    time_limit: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    data: DataSettings = DataSettings()
    csv: CsvSettings = CsvSettings()
    columns: ColumnSettings = ColumnSettings()
    text: TextSettings = TextSettings()
    split: SplitSettings = SplitSettings()
    pool: PoolSettings = PoolSettings()
    normalize: NormalizeSettings = NormalizeSettings()
    pairs: PairSettings = PairSettings()
    train: TrainSettings = TrainSettings()
    index: IndexSettings = IndexSettings()
    select: SelectSettings = SelectSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    publish: PublishSettings = PublishSettings()
    storage: StorageSettings = StorageSettings()
    mlflow: MlflowSettings = MlflowSettings()

    def settled(
        self,
        loss: str | None = None,
        cross_fit: bool | None = None,
        is_log: bool = False,
        positive: str | None = None,
    ) -> "Settings":
        """Return a copy with what the table decided, where the user did not."""
        asked = self.pool.cross_fit
        pool = self.pool.model_copy(update={"cross_fit": cross_fit if asked is None else asked})
        data = self.data.model_copy(update={"absent": "not_run"} if is_log else {})
        select = self.select.model_copy(update={"positive": positive} if positive else {})
        changed = {"loss": self.loss or loss, "pool": pool, "data": data, "select": select}
        return self.model_copy(update=changed)

    def overridden(self, leaves: dict[str, Any]) -> "Settings":
        """Return a copy with other values for keys such as `pool.folds`."""
        tree = self.model_dump()
        for key, value in leaves.items():
            section, name = key.split(".")
            tree[section][name] = value
        return Settings.model_validate(tree)

    @property
    def has_classes(self) -> bool:
        return self.loss in ("log", "zero_one")

    @property
    def built_in(self) -> list[Algorithm]:
        """Return all eight, unless the user names some, brings their own, or asks for an order."""
        has_own = self.pool.regressors or self.data.predictions or self.data.performance
        usual = [] if has_own else list(get_args(_Classifier if self.has_classes else _Regressor))
        named = usual if self.pool.algorithms is None else self.pool.algorithms
        return [name for name in named if name in _KEEP_ORDER or not self.data.is_ordered]

    def is_large(self, train_rows: int) -> bool:
        """Tell whether a table has more train rows to learn from than the pool's sample holds."""
        rows = min(train_rows, self.pool.max_rows or train_rows)
        has_own_split = self.fits_regressors and self.pool.cross_fit is False
        is_beyond = rows > max(self.split.pool_rows, caps.SMALL_TABLE_ROWS)
        return is_beyond and not (has_own_split or self.data.performance)

    @property
    def has_both_boosted(self) -> bool:
        """Tell whether the pool has the two members that are built to be as strong as they can."""
        return {"catboost", "gradient_boosting"} <= set(self.built_in) and not self.pool.published

    @property
    def fits_regressors(self) -> bool:
        return bool(self.built_in) or not all(own.fitted for own in self.pool.regressors.values())

    @property
    def pool_needs(self) -> dict[str, Any]:
        """Return what `prepare` must provide: rows to fit on, and columns as the user has them."""
        own = self.pool.regressors.values()
        apart = None if self.pool.cross_fit is None else not self.pool.cross_fit
        return {
            "rows": self.fits_regressors and apart,
            "columns": sorted({name for each in own if each.fitted for name in each.columns or ()}),
            # An order is that of the positive class's probability.
            **({"positive": self.select.positive} if self.data.is_ordered else {}),
        }

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, tree: Any) -> Any:
        """Add the defaults that follow from other settings.

        A performance table is routed, and a label with an exposure is a count.
        """
        data = tree.get("data")
        if isinstance(data, dict) and (data.get("costs") or data.get("scores")):
            return {"method": "route", **tree}
        if isinstance(data, dict) and data.get("exposure"):
            return {**tree, "loss": tree.get("loss") or "poisson"}
        return tree

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*self.built_in, *self.pool.regressors, *self.data.predictions]
        if self.data.is_ordered and len(names) < 2:
            raise ValueError(
                "--increasing and --decreasing need two algorithms that can keep an order: "
                f"your own, or {', '.join(_KEEP_ORDER)}"
            )
        if self.data.performance and names:
            raise ValueError("--costs and --scores take no regressors")
        names += self.data.performance
        is_open = self.data.algorithm or any("*" in name for name in names)
        if not (is_open or 2 <= len(names) == len({name.lower() for name in names})):
            raise ValueError(
                "the pool needs two or more names, each once whatever its case; "
                "pool.algorithms adds built-in regressors to your own"
            )
        is_read = self.data.predictions or self.data.performance  # then `index` knows the names
        unpriced = set(names) - set(costs := self.select.costs)
        if costs and unpriced and not (is_read or set(get_args(_Classifier)) <= set(costs)):
            raise ValueError(f"select.costs lacks {', '.join(sorted(unpriced))}; give all or none")
        if self.data.performance and self.loss not in (None, "absolute"):
            raise ValueError("--costs and --scores are judged by regret, so they take no --loss")
        if self.select.cost_weight and is_read and not self.select.costs:
            raise ValueError(
                "select.cost_weight needs select.costs here: these algorithms come as columns, "
                "so their time cannot be measured"
            )
        return self
