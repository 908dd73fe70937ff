"""Turn totals over an exposure into rates, and back.

With `--exposure`, a label such as a number of claims is a total over some amount, such as the years
insured. Every model learns the rate, in which a row counts by its exposure. Answers are totals.
"""

import numpy as np
import pyarrow as pa

from personas.engine import with_columns
from personas.features.rows import weight_of

COLUMN = "exposure"  # of a selection
TOTALS = ("prediction", "blend", "lower", "upper", "estimate")  # the columns that it multiplies


def usable(exposure: np.ndarray) -> np.ndarray:
    """Return the exposures, with NaN for one that is negative or infinite."""
    return np.where(np.isfinite(exposure) & (exposure >= 0), exposure, np.nan)


def as_rates(rows: pa.Table, exposure: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `label` and `weight` of rows whose label is a total. No exposure, no weight."""
    exposure = np.nan_to_num(usable(exposure))
    rate = rows["label"].to_numpy() / np.where(exposure > 0, exposure, 1)
    return {"label": rate, "weight": weight_of(rows) * exposure}


def selections_as_rates(selections: pa.Table) -> pa.Table:
    """Divide the totals of a table of selections by its exposure, if it has one."""
    if COLUMN not in selections.column_names:
        return selections
    exposure, have = selections[COLUMN].to_numpy(), selections.column_names
    rates = {name: selections[name].to_numpy() / exposure for name in TOTALS if name in have}
    return with_columns(selections, **rates)
