"""Say why a row got its algorithm, as a record and in words."""

from dataclasses import dataclass, field

import pandas as pd

_COLUMNS_SHOWN = 8


@dataclass(frozen=True)
class Explanation:
    row_id: str
    split: str
    model: str
    algorithm: str | None
    reason: str
    margin: float  # the runner-up's expected error less the pick's
    algorithms: pd.DataFrame  # best first: expected_error, and any prediction
    neighbours: pd.DataFrame  # nearest first: distance, label, best_algorithm
    values: pd.DataFrame  # the features of this row and its neighbours, in the user's units
    persona: int
    description: str
    distance: float  # to the indexed rows, as a multiple of the validation rows' mean
    unusual: bool
    out_of_range: list[str]
    estimate: object = None
    influence: dict[str, float] = field(default_factory=dict)  # each column's share of the effects
    summary: str = ""
    estimate_from: str | None = None  # what produced the estimate, which need not be the pick
    own_summary: str = ""  # without the neighbours' labels
    reasons: pd.DataFrame | None = None  # largest first: column, value, effect
    statement: str = ""  # the estimate and its main reasons, in words

    def __str__(self) -> str:
        return self.text(neighbours=True)

    def text(self, neighbours: bool = False) -> str:
        """Put it into words. Without the `neighbours`, they tell nothing of any other row."""
        runner_up = next(name for name in self.algorithms.index if name != self.algorithm)
        verdict = "unlike anything seen" if self.unusual else "not unusual"
        ranges = f" Beyond the range seen: {', '.join(self.out_of_range)}." * bool(
            self.out_of_range
        )
        seen = " The model has learnt from this row." * (self.split in ("pool", "train"))
        more = len(self.values) - _COLUMNS_SHOWN
        number = "{:,.6g}".format
        nearest = self.neighbours.reset_index().to_string(index=False, float_format=number)
        values = self.values if neighbours else self.values.iloc[:, :1]
        return "\n".join(
            [
                *filter(None, [self.statement and f"{self.statement}\n"]),
                self._opening() + seen,
                *filter(None, [self.summary if neighbours else self.own_summary]),
                self.reason,
                f"Its margin over {runner_up} is {self.margin:.3g} in expected error.",
                f"Persona {self.persona}: {self.description}.",
                f"The row is {verdict}: it lies {self.distance:.2f} times the usual distance from "
                f"the training rows.{ranges}",
                f"\n{self.algorithms.reset_index().to_string(index=False, float_format=number)}",
                *(["\nNearest training rows", nearest] if neighbours else []),
                f"\n{values[:_COLUMNS_SHOWN].to_string()}",
                *([f"({more} more in .values)"] if more > 0 else []),
            ]
        )

    def _opening(self) -> str:
        row = f"Row {self.row_id} ({self.split}) gets"
        if self.estimate_from in (None, self.algorithm):
            return f"{row} {self.algorithm} from model {self.model}."
        return (
            f"{row} its estimate from {self.estimate_from}, in model {self.model}. "
            f"That is not its pick, {self.algorithm}, which is the one algorithm to trust most."
        )

    __repr__ = __str__
