"""The user's own regressors, predictions and performance tables."""

import numpy as np
import pandas as pd
import pytest
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import personas as api
from memory_engine import MemoryEngine
from personas.ingest.from_pandas import to_arrow
from personas.store import libraries, model_files
from personas.store.run_folder import RunFolder
from personas.training.progress import Progress
from support import QUICK, awkward_frame, facts, personas, refusal, table, two_regimes

NO_BASELINES = {"evaluate.rivals": False}
ODD = "a.b `c`, $x$"


def with_predictions(rows, seed):
    """`blend` is good on smooth rows, and sometimes missing. The other is good on the rest."""
    frame, rng = two_regimes(rows, seed), np.random.default_rng(seed)
    frame["regime"] = frame["regime"].replace({"smooth": "<b>Smooth</b>", "stepped": "Stepped"})
    smooth = frame["regime"] != "Stepped"
    frame["blend"] = (frame["y"] + rng.normal(0, np.where(smooth, 0.1, 2))).mask(
        frame.index % 20 == 0
    )
    frame[ODD] = frame["y"] + rng.normal(0, np.where(smooth, 2, 0.1))
    return frame.rename(columns={"regime": "<script>alert(1)</script>"})


def test_own_predictions_with_gaps_and_odd_names(spark, tmp_path, monkeypatch):
    frame, new = with_predictions(2_500, 0), with_predictions(200, 1).drop(columns="y")
    frame.loc[0, ODD] = np.nan
    run = api.run(
        spark.createDataFrame(frame),
        label="y",
        id="Loan id",
        predictions=["blend", ODD],
        output=tmp_path,
        config="quick",
    )
    assert facts(tmp_path, "prepare")["splits"]["pool"] == 0
    assert facts(tmp_path, "score")["rows_without_predictions"] == 1
    assert facts(tmp_path, "score")["too_good"] == []
    metrics = run.metrics.toPandas().set_index("selector")
    assert metrics.at["personas", "gap_closed"] > 0.9
    assert metrics.at["blend (algorithm)", "mae"] > metrics.at["personas", "mae"]

    found = run.personas.toPandas().set_index("best_algorithm")
    assert found["description"].to_dict() == {
        "blend": "<script>alert(1)</script> = <b>Smooth</b>",
        ODD: "<script>alert(1)</script> = Stepped",
    }
    assert found["confident"].all()
    assert "<script>" not in run.report
    assert "&lt;script&gt;alert(1)" in run.report

    # It holds no pickle, so no upgrade can lock it out.
    monkeypatch.setitem(libraries.installed(), "scikit-learn", "99.0")
    model_files.load.cache_clear()
    assert Progress(MemoryEngine(), RunFolder.open(str(tmp_path))).fault("report") is None
    new.loc[0, ODD] = np.nan
    predicted = run.predict(new)
    assert set(predicted["algorithm"][new["blend"].isna()]) == {None, ODD}
    selected = run.select(spark.createDataFrame(new)).toPandas().sort_values("row_id")
    assert selected["algorithm"].tolist() == predicted["algorithm"].tolist()


def test_own_regressors_fitted_unfitted_and_failing(tmp_path, capsys):
    frame, earlier = (two_regimes(1_000, seed).replace("smooth", "Smooth") for seed in (0, 1))
    encode = make_column_transformer((OneHotEncoder(), ["regime"]), remainder="passthrough")
    fitted = make_pipeline(encode, LinearRegression()).fit(earlier[["x", "regime"]], earlier["y"])
    in_sample = DecisionTreeRegressor().fit(frame[["x", "z (m)"]], frame["y"])
    frame.rename(columns=str.upper).to_csv(source := tmp_path / "source.csv", index=False)
    own = {
        "near": {
            "estimator": "sklearn.neighbors.KNeighborsRegressor",
            "grid": {"n_neighbors": [5, 90]},
            "columns": ["x", "z (m)", "regime"],
        },
        "broken": {"estimator": "sklearn.linear_model.GammaRegressor"},
    }
    run = api.run(
        source,
        label="y",
        id="Loan id",
        regressors={"fitted": fitted, "cheat": in_sample, "tree": DecisionTreeRegressor()},
        method="route",
        output=tmp_path / "run",
        config="quick",
        settings={"pool.regressors": own, "pool.cross_fit": True, **NO_BASELINES},
    )
    said = capsys.readouterr().err
    assert "broken is left out" in said
    assert "cheat looks too good" in said
    assert facts(tmp_path / "run", "fit")["parameters"]["near"] == {"n_neighbors": 5}
    errors = table(tmp_path / "run/errors")
    predictions = pd.DataFrame(errors["predictions"].tolist())
    np.testing.assert_allclose(predictions["fitted"], fitted.predict(frame))
    # A tree is exact on rows that it has seen, so this shows that train rows are out of fold.
    assert (predictions["tree"] - errors["label"])[errors["split"] == "train"].abs().min() > 0

    gap = run.predict(frame[:2].assign(x=[np.nan, 0]), all_predictions=True)
    assert gap["predictions.fitted"].isna().tolist() == [True, False]


def test_a_long_table_of_scores_with_missing_runs(tmp_path, capsys):
    rng = np.random.default_rng(0)
    size = rng.random(900).round(3)
    wide = pd.DataFrame(
        {"instance": range(900), "size": size, "Small": 0.5 - size, "large": size - 0.5}
    )
    long = wide.assign(flaky=np.where(size < 0.05, -1, np.nan)).melt(
        ["instance", "size"], None, "solver", "score"
    )
    long = long.dropna().assign(seconds=lambda table: rng.random(len(table)))
    long.to_csv(tmp_path / "long.csv", index=False)
    roles = ("--id", "instance", "--algorithm", "solver", "--scores", "score")
    personas(
        "run", "--input", tmp_path / "long.csv", *roles, "--output", run := tmp_path / "run", *QUICK
    )
    assert "use the per-row pick: its regret" in capsys.readouterr().out
    assert list(facts(run, "prepare")["left_out"]) == ["seconds"]
    errors = pd.DataFrame(table(run / "errors")["errors"].tolist())
    assert errors.min(axis=1).eq(0).all()
    assert errors["flaky"].min() > 0

    (tmp_path / "new.csv").write_text("instance,size\n1,0.2\n2,0.9\n")
    select = ("select", "--run", run, "--input", tmp_path / "new.csv", "--output", tmp_path / "out")
    personas(*select)
    assert table(tmp_path / "out")["ranking"].map(list).tolist() == [
        ["Small", "large", "flaky"],
        ["large", "Small", "flaky"],
    ]
    assert "no predictions" in refusal(capsys, *select, "--all-predictions")
    assert api.load(run).explain(7).algorithm == ("Small" if size[7] < 0.5 else "large")


def test_a_wide_table_of_costs_has_its_lowest_for_a_label(tmp_path):
    costs = pd.DataFrame(
        np.random.default_rng(0).integers(-2, 3, (200, 3)), columns=["size", "a", "b"]
    )
    costs.assign(id=range(200)).to_parquet(tmp_path / "wide.parquet")
    roles = ("--id", "id", "--costs", "a,b")
    personas("prepare", "--input", tmp_path / "wide.parquet", *roles, "--output", tmp_path / "run")
    assert table(tmp_path / "run/rows")["label"].tolist() == costs[["a", "b"]].min(axis=1).tolist()


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ("{estimator: no.Such}", "cannot make no.Such"),
        ("{estimator: sklearn.svm.SVR, grid: {depth: [1]}}", "'depth'"),
        ("{model: nowhere.pkl}", "there is no file"),
    ],
)
def test_a_bad_regressor_is_named_before_spark_starts(run_arguments, tmp_path, capsys, own, cause):
    pool = ("--set", "pool.algorithms=[lasso]", "--set", f"pool.regressors.mine={own}")
    assert cause in refusal(capsys, *run_arguments, "--output", tmp_path / "run", *pool)


def test_a_pandas_frame_of_any_types_trains_and_predicts_alike(spark, new_york, tmp_path):
    rows = two_regimes(300)
    frame = pd.concat([awkward_frame()] * 100, ignore_index=True).join(rows)
    frame["seen"] = rows["day"].dt.tz_localize("Asia/Tokyo")
    small = {"pool.algorithms": ["lasso", "sgd"], "train.min_steps": 24, **NO_BASELINES}
    run = api.run(frame, label="y", id="Loan id", output=tmp_path, config="quick", settings=small)
    assert facts(tmp_path, "prepare")["left_out"] == {"nothing": "empty"}
    chosen = table(tmp_path / "selections")
    tested = frame.set_index("Loan id").loc[chosen["row_id"]]
    measured = model_files.load(model_files.manifest(f"{tmp_path}/models")).as_measured()
    again = measured.select(*measured.inputs.read(tested))
    np.testing.assert_allclose(again["remoteness"], chosen["remoteness"])

    new = spark.createDataFrame(to_arrow(frame, {name: name for name in frame}))
    selected = run.select(new).toPandas().set_index("row_id").loc[chosen["row_id"]]
    np.testing.assert_allclose(selected["remoteness"], run.predict(tested)["remoteness"])


@pytest.mark.parametrize("method", ["informed", "route"])
def test_an_outlying_prediction_counts_as_none_and_a_bare_row_is_unusual(tmp_path, method):
    frame, new = with_predictions(1_200, 0), with_predictions(9, 1)[1:].reset_index(drop=True)
    frame.loc[1:3, ODD] = 999_999
    roles = {"label": "y", "predictions": ["blend", ODD], "method": method, "loss": "squared"}
    run = api.run(frame, **roles, output=tmp_path, config="quick", settings=NO_BASELINES)
    assert facts(tmp_path, "score")["missing"][ODD] == 3
    for name in ("blend", ODD):
        chosen = run.predict(new.assign(**{name: 999_999}))
        assert (chosen["estimate"] - new["y"]).abs().max() < 8
        assert name not in set(chosen["algorithm"])
        assert chosen["unusual"].all() or method == "route"
    assert run.predict(new.assign(**{"blend": 999_999, ODD: 999_999}))["unusual"].all()
    assert run.predict(pd.DataFrame([dict.fromkeys(new)]))["unusual"].all()
    assert not run.predict(new)["unusual"].all()


def test_an_export_under_spark_gives_nulls_for_a_row_without_an_answer(spark, tmp_path):
    frame = with_predictions(600, 0).rename(columns={ODD: "other"})
    frame = frame[["x", "y", "blend", "other"]].assign(y=frame["y"] > 0)
    frame[["blend", "other"]] = 1 / (1 + np.exp(-frame[["blend", "other"]]))
    roles = {"label": "y", "predictions": ["blend", "other"], "settings": NO_BASELINES}
    api.run(frame, **roles, output=tmp_path / "run", config="quick")
    personas("export", "--run", tmp_path / "run", "--output", tmp_path / "model")
    udf = pyfunc.spark_udf(spark, str(tmp_path / "model"), env_manager="local")
    rows = spark.createDataFrame([(0.5, 0.9, 0.9), (0.5, None, None)], ["x", "blend", "other"])
    answered, silent = (row[0] for row in rows.coalesce(1).select(udf()).collect())
    assert (answered.estimate, silent.estimate, silent.algorithm) == ("true", None, None)
    assert (silent.probabilities, silent.classes, silent.expected_loss) == ({}, None, None)

    served = pyfunc.load_model(str(tmp_path / "model"))
    for cell in ("many", {"a": 1}, [1, "b"], b"\xff", 1j, "\ud800"):
        with pytest.raises(MlflowException, match=r"column 'x'"):
            served.predict(pd.DataFrame({"x": [cell], "blend": 0.5, "other": 0.5}))
