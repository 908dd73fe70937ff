"""Say why a row got its algorithm, as a record and in words."""

from dataclasses import dataclass, field

import pandas as pd

_COLUMNS_SHOWN = 8


@dataclass(frozen=True)
class Explanation:
    """How one row got its answer. `Run.explain` makes it, and printing it gives it in words.

    Attributes
    ----------
    statement : str
        The estimate and its main reasons, in words.
    reasons : pandas.DataFrame or None
        Each column's `value` and `effect`, largest first. A performance table has none.
    influence : dict
        Each column's share of those effects, by their size. For a performance table, it is the
        column's share in deciding which neighbours the row gets.
    estimate, estimate_from
        What is served, and what produced it.
    algorithm, reason : str
        The one algorithm to trust most on this row, and the rule that chose it.
    algorithms : pandas.DataFrame
        Each algorithm's expected error and prediction, best first.
    margin : float
        The runner-up's expected error less the chosen algorithm's. A vote or a cost can make it
        negative.
    summary, own_summary : str
        What the row's neighbours showed, with and without their labels.
    neighbours, values : pandas.DataFrame
        The five nearest training rows, and their features beside this row's.
    persona, description
        The number of the row's persona, and the rule that describes it.
    distance : float
        How far the row lies from the training rows, as a multiple of the usual distance.
    unusual, out_of_range
        Whether it is unlike any row seen, and the columns that lie beyond their known range.
    row_id, split, model : str
        Which row it is, what the run used it for, and which model answered.

    Examples
    --------
    >>> run.explain(42).row_id
    '42'
    """

    row_id: str
    split: str
    model: str
    algorithm: str | None
    reason: str
    margin: float
    algorithms: pd.DataFrame
    neighbours: pd.DataFrame
    values: pd.DataFrame
    persona: int
    description: str
    distance: float
    unusual: bool
    out_of_range: list[str]
    estimate: object = None
    influence: dict[str, float] = field(default_factory=dict)
    summary: str = ""
    estimate_from: str | None = None
    own_summary: str = ""
    reasons: pd.DataFrame | None = None
    statement: str = ""

    def __str__(self) -> str:
        return self.text(neighbours=True)

    def text(self, neighbours: bool = False) -> str:
        """Put the explanation into words.

        Parameters
        ----------
        neighbours : bool, default False
            Also show the nearest training rows. Without them, the text reveals no other row.

        Returns
        -------
        str

        Examples
        --------
        >>> "Nearest training rows" in run.explain(42).text()
        False
        """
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
