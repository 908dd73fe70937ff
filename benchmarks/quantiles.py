"""Set the quantiles of one run beside three quantile LightGBMs that saw the same rows.

    python benchmarks/quantiles.py TABLES RUN CASE

RUN is the folder that `large.py` has made for that case.
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import mean_pinball_loss

import personas
from large import Case, lightgbm_estimates

LEVELS = (0.1, 0.5, 0.9)

if __name__ == "__main__":
    case = Case.read(Path(sys.argv[1]), sys.argv[3])
    served = personas.load(sys.argv[2]).predict(case.test, quantiles=LEVELS)
    ours, truth, found = (
        pd.DataFrame(list(served["quantiles"])),
        case.test[case.label].to_numpy(),
        {},
    )
    for level in LEVELS:
        aim = {"objective": "quantile", "alpha": level, "learning_rate": 0.1}
        own, theirs = ours[str(level)], lightgbm_estimates(case, aim)[0]
        found[level] = {
            "our pinball loss": mean_pinball_loss(truth, own, alpha=level),
            "LightGBM's": mean_pinball_loss(truth, theirs, alpha=level),
            "labels below ours": (truth <= own).mean(),
        }
    print(pd.DataFrame(found).to_string())
