"""Price French motor policies, beside a GLM and a tuned LightGBM that saw the same rows.

    python benchmarks/prices.py DATA WORK [free] [monotone] [outside]

A tenth of the policies is kept from all of them. `monotone` has BonusMalus increasing. The deviance
is the mean Poisson deviance of a policy's claims.
"""

import sys
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

import personas

ROLES = {"label": "ClaimNb", "id": "IDpol", "exposure": "Exposure"}
SWEPT_POLICIES = 1_000


def features_of(rows):
    features = rows.drop(columns=list(ROLES.values()))
    return features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))


def glm(train, test):
    features = features_of(train)
    terms = make_column_transformer(
        (SplineTransformer(8, knots="quantile"), list(features.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    model = make_pipeline(terms, PoissonRegressor(alpha=1e-5, solver="newton-cholesky"))
    rate, weight = train["ClaimNb"] / train["Exposure"], train["Exposure"]
    model.fit(features, rate, poissonregressor__sample_weight=weight)
    return model.predict(features_of(test)) * test["Exposure"]


def tuned_lightgbm(train, test):
    """Choose among four settings on a tenth of the rows, and refit the best on all."""
    features, rate = (
        features_of(pd.concat([train, test])),
        train["ClaimNb"].sum() / train["Exposure"].sum(),
    )

    def dataset(rows):
        offset = np.log(rate * rows["Exposure"])
        return lightgbm.Dataset(features.loc[rows.index], rows["ClaimNb"], init_score=offset)

    held, tried = train.sample(frac=0.1, random_state=0), []
    for leaves, least in product((15, 63), (20, 500)):
        settings = {"objective": "poisson", "num_leaves": leaves, "min_data_in_leaf": least}
        settings |= {"feature_fraction": 0.7, "learning_rate": 0.1, "verbose": -1}
        stop = lightgbm.early_stopping(50, verbose=False)
        model = lightgbm.train(
            settings, dataset(train.drop(held.index)), 2_000, [dataset(held)], callbacks=[stop]
        )
        tried.append((model.best_score["valid_0"]["poisson"], model.best_iteration, settings))
    _, rounds, settings = min(tried, key=lambda each: each[0])
    model = lightgbm.train(settings, dataset(train), rounds)
    return model.predict(features.loc[test.index]) * rate * test["Exposure"]


def ours(train, test, folder, increasing):
    run = personas.run(train, **ROLES, increasing=increasing, output=folder)
    served, some = run.predict(test), test[:SWEPT_POLICIES]
    swept = np.array(
        [run.predict(some.assign(BonusMalus=at))["estimate"] for at in range(50, 231, 5)]
    )
    is_covered = test["ClaimNb"].between(served["lower"], served["upper"])
    return {
        "deviance": mean_poisson_deviance(test["ClaimNb"], served["estimate"]),
        "total on its training rows": run.predict(train)["estimate"].sum() / train["ClaimNb"].sum(),
        "policies that break the order": (np.diff(swept, axis=0) < -1e-12).any(axis=0).sum(),
        "least coverage in an area": is_covered.groupby(test["Area"]).mean().min(),
        "share at the lowest rate": np.isclose(
            rate := served["estimate"] / test["Exposure"], rate.min()
        ).mean(),
    }


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:3])
    policies = pd.read_parquet(data / "large/motor_claims.parquet")
    train = policies.drop((test := policies.sample(frac=0.1, random_state=0)).index)
    for name in sys.argv[3:] or ("free", "monotone", "outside"):
        if name == "outside":
            found = {
                each.__name__: mean_poisson_deviance(test["ClaimNb"], each(train, test))
                for each in (glm, tuned_lightgbm)
            }
        else:
            found = ours(train, test, work / name, ["BonusMalus"] * (name == "monotone"))
        print(name, pd.Series(found).to_string(), sep="\n", flush=True)
