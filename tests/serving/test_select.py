"""Selection for new rows."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from personas import load
from personas.spark import session
from support import QUICK, facts, personas, refusal, table, two_regimes

NEW = two_regimes(41, seed=1).drop(columns="y")
ANSWERS = ["algorithm", "prediction", "blend", "lower", "upper", "persona", "remoteness"]


@pytest.fixture
def arguments(run, tmp_path):
    def for_frame(frame, **csv):
        frame.to_csv(tmp_path / "new.csv", index=False, **csv)
        return (
            "select",
            "--run",
            run,
            "--input",
            tmp_path / "new.csv",
            "--output",
            tmp_path / "out",
        )

    return for_frame


@pytest.fixture
def select(arguments, tmp_path):
    def selected(frame, *more, **csv):
        personas(*arguments(frame, **csv), *more)
        return table(tmp_path / "out")

    return selected


def test_known_rows_get_the_answers_of_the_model_in_memory(run, model, source, select):
    rows = pd.read_csv(source, dtype=str)
    test_rows = table(run / "selections")
    for chosen, answering in ((select(rows), model), (test_rows, model.as_measured())):
        expected = answering.select(
            *model.inputs.read(rows.set_index("Loan id").loc[chosen["row_id"]])
        )
        pd.testing.assert_frame_equal(chosen[expected.columns], expected, check_dtype=False)


def test_order_case_locale_extras_and_batches_change_nothing(spark, select):
    clean = select(NEW)
    other = NEW.assign(extra="x").rename(columns=str.upper).iloc[::-1, ::-1]
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 1)
    try:
        found = select(other, sep=";", decimal=",", date_format="%d/%m/%Y")
    finally:
        spark.conf.unset("spark.sql.execution.arrow.maxRecordsPerBatch")
    pd.testing.assert_frame_equal(found, clean, rtol=1e-9)


@pytest.mark.parametrize("rows", [0, 1])
def test_tiny_inputs(select, rows):
    chosen = select(NEW[:rows])
    assert len(chosen) == rows
    assert set(ANSWERS) < set(chosen)


def test_odd_rows_get_finite_answers(select):
    odd = NEW[:5].assign(x=[np.inf, -1e300, None, 0, None], day=None, regime=["new"] * 4 + [None])
    odd.loc[4, "z (m)"] = None
    chosen = select(odd)
    assert chosen["Loan id"].tolist() == ["00000", "00001", "00002", "00003", "00004"]
    assert np.isfinite(chosen[ANSWERS[1:]]).all(axis=None)


def test_kept_columns_and_all_predictions(select):
    frame = NEW.assign(Prediction="007", **{"a,b`": "it's"})
    chosen = select(frame, "--keep", 'prediction,"a,b`"', "--all-predictions")
    assert chosen.loc[0, ["input_Prediction", "a,b`"]].tolist() == ["007", "it's"]
    first = chosen.loc[0]
    assert len(first["predictions"]) == 8
    assert first["predictions"][first["algorithm"]] == first["prediction"]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (NEW.drop(columns=["x", "day"]), "lacks 'day', 'x'"),
        (NEW.assign(x="high"), "'x' held numbers in training"),
        (pd.concat([NEW, NEW[:1]]), "is '00000' in 2 rows"),
    ],
)
def test_bad_input_is_named(arguments, capsys, tmp_path, frame, cause):
    assert cause in refusal(capsys, *arguments(frame))
    assert not (tmp_path / "out").exists()


def test_only_earlier_selections_are_overwritten(spark, run, arguments, capsys, tmp_path):
    spark.range(3).write.format("delta").save(str(tmp_path / "theirs"))
    outputs = {
        "theirs": "other than selections",
        "new.csv": "the input",
        run / "rows": "the run itself",
        shutil.copytree(run, tmp_path / "other") / "selections": "another run",
    }
    for output, cause in outputs.items():
        assert cause in refusal(capsys, *arguments(NEW), "--output", tmp_path / output)
    assert len(table(tmp_path / "theirs")) == 3


def test_a_damaged_model_is_named(run, arguments, capsys, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "models/1/index.faiss").write_bytes(b"oops")
    assert "index.faiss is missing or damaged" in refusal(capsys, *arguments(NEW), "--run", copy)


def test_a_changed_number_in_the_manifest_is_named(run, arguments, capsys, tmp_path):
    manifest = shutil.copytree(run, tmp_path / "copy") / "models/1/model.json"
    manifest.write_text(manifest.read_text().replace('"coverage": 0.9', '"coverage": 0.5'))
    assert "model.json is damaged" in refusal(capsys, *arguments(NEW), "--run", tmp_path / "copy")


def test_built_in_members_outlive_a_version_of_scikit_learn(run, tmp_path):
    manifest = shutil.copytree(run, tmp_path / "copy") / "models/1/model.json"
    record = json.loads(manifest.read_text())
    record["libraries"]["scikit-learn"] = "0.24.2"
    manifest.write_text(json.dumps(record))
    pd.testing.assert_frame_equal(load(tmp_path / "copy").predict(NEW), load(run).predict(NEW))


def test_a_dataframe_gets_the_picks_of_pandas_in_any_time_zone(spark, new_york, run):
    with session.configured(spark, {"spark.sql.execution.arrow.pyspark.enabled": "true"}):
        frame = spark.createDataFrame(NEW)  # without Arrow, Spark would shift the times itself
    chosen = load(run).select(frame).toPandas().sort_values("row_id")
    predicted = load(run).predict(NEW.iloc[::-1, ::-1]).sort_index()
    pd.testing.assert_frame_equal(chosen[ANSWERS].reset_index(drop=True), predicted[ANSWERS])


def test_the_model_folder_predicts_without_spark_or_torch(run, select, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    NEW.to_pickle(tmp_path / "new.pkl")
    script = (
        "import sys; sys.modules.update(pyspark=None); import pandas\n"
        "import personas\n"
        "personas.load(sys.argv[1]).predict(pandas.read_pickle(sys.argv[2])).to_pickle(sys.argv[2])\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, moved, tmp_path / "new.pkl"], check=True)
    predicted = pd.read_pickle(tmp_path / "new.pkl")
    pd.testing.assert_frame_equal(predicted[ANSWERS], select(NEW)[ANSWERS], rtol=1e-9)


def test_without_an_id_rows_keep_their_content_ids(tmp_path, capsys):
    source, run = tmp_path / "tiny.csv", tmp_path / "run"
    frame = two_regimes(100).drop(columns="Loan id").assign(currency="EUR")
    pd.concat([frame, frame[:5]]).to_csv(source, index=False)
    personas("run", "--input", source, "--label", " Y ", "--output", run, *QUICK)
    personas("select", "--run", run, "--input", source, "--output", tmp_path / "out", "--keep", "y")
    chosen, rows = table(tmp_path / "out"), table(run / "rows")
    assert chosen["row_id"].tolist() == rows["row_id"].tolist()
    assert chosen["y"].astype(float).tolist() == rows["label"].tolist()
    personas("evaluate", "--run", run, "--selections", tmp_path / "out", "--labels", source)
    assert capsys.readouterr().out.splitlines()[-1].split()[:3] == ["1", "105", "105"]

    # Neither the label nor a column that the model does not read is part of a row's identity.
    frame.assign(note="checked").to_csv(again := tmp_path / "again.csv", index=False)
    for late, count in ((source, 105), (again, 100)):
        personas("update", "--run", run, "--input", late)
        assert f"has all {count} of these rows already" in capsys.readouterr().out
    corrected = frame.assign(y=frame["y"].mask(frame.index == 50, 0.123), note="checked")
    corrected.to_csv(again, index=False)
    personas("update", "--run", run, "--input", again, "--corrections")
    assert "with 1 new or corrected rows" in capsys.readouterr().out
    personas("prepare", "--input", source, "--label", "y", "--output", run, *QUICK)
    assert (table(run / "rows")["row_id"] == rows["row_id"]).all()
    assert table(run / "rows").query("label == 0.123").shape[0] == 1

    two_regimes(20, seed=1).to_csv(again, index=False)
    personas("update", "--run", run, "--input", again)
    personas("prepare", "--input", source, "--label", "y", "--output", run, *QUICK)
    assert len(table(run / "rows")) == 125
    assert facts(run, "prepare")["left_out"] == {"currency": "constant"}

    frame.drop(columns="y").to_csv(new := tmp_path / "new.csv", index=False)
    personas("select", "--run", run, "--input", new, "--output", tmp_path / "out")
    capsys.readouterr()
    personas("evaluate", "--run", run, "--selections", tmp_path / "out", "--labels", source)
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["3", "100", "100"]
