"""A small table that takes the paths of a large one: many partitions, and every cap in force."""

import numpy as np

from personas import caps
from personas.spark import session, tables
from personas.store import model_files
from support import TINY_SETTINGS, facts, personas, table, two_regimes

SPREAD_OUT = {
    "spark.sql.shuffle.partitions": "7",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.files.minPartitionNum": "7",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "200",
}
SETTINGS = {
    "pool.algorithms": "[lasso, random_forest, gradient_boosting]",
    "pool.grids.gradient_boosting.n_estimators": [3],
    "pool.grids.random_forest.max_depth": [3],  # which leaves the neighbours something to add
    "split.pool_rows": 1_500,
    "pairs.count": 4_000,
    "train.max_rows": 2_500,
    "train.min_steps": 40,
    "index.exact_rows": 0,
    "index.max_rows": 2_500,
    "evaluate.max_rows": 500,
    "evaluate.forest_rows": 200,
    "evaluate.rivals": "[average, error_forest]",
}
# Too small a sample would leave nothing to learn, so these are lowered less than the others.
LARGER_CAPS = {
    "INFERENCE_ROWS": 1_000,
    "ENCODING_ROWS": 1_000,
    "PROBE_PAIRS": 2_000,
    "VALIDATION_ROWS": 400,
    "SINGLE_BEST_ROWS": 1_000,
    "ENCODER_SAMPLE_ROWS": 1_000,
    "INDEXING_TASK_ROWS": 1_500,
    "PERSONA_ROWS": 1_000,
    "HASHED_ROWS": 3_000,
    "SHARE_ROWS": 2_000,
    "LEVEL_ROWS": 2_000,
}


def test_a_run_on_seven_partitions_with_every_cap_lowered(spark, tmp_path, monkeypatch):
    for name in (name for name in vars(caps) if name.endswith(("_ROWS", "_PAIRS"))):
        monkeypatch.setattr(caps, name, LARGER_CAPS.get(name, 250))
    rows, run, source = two_regimes(6_000), tmp_path / "run", tmp_path / "source"
    (tmp_path / "settings.yaml").write_text(TINY_SETTINGS)
    with session.configured(spark, SPREAD_OUT):
        tables.write(spark.createDataFrame(rows).repartition(7), str(source))
        personas(
            *("run", "--input", source, "--label", "y", "--id", "Loan id", "--output", run),
            *("--config", tmp_path / "settings.yaml"),
            *(f"--set={key}={value}" for key, value in SETTINGS.items()),
        )

    index = facts(run, "index")
    assert index["kind"].startswith("IVF")
    assert 1_800 < index["rows"] < 2_200  # with the held-out rows, about index.max_rows
    assert facts(run, "train")["trained_on"] == "real neighbours"
    losses = table(run / "metrics").set_index("selector")["loss"]
    assert losses["estimate"] < 0.8 * losses["single_best"]
    selected = table(run / "selections")
    model = model_files.load(model_files.manifest(f"{run}/models"))
    tested = rows.set_index("Loan id").loc[selected["row_id"]]
    measured, served = (
        each.select(*model.inputs.read(tested)) for each in (model.as_measured(), model)
    )
    np.testing.assert_allclose(measured["estimate"], selected["estimate"], rtol=1e-5, atol=1e-6)
    assert not np.allclose(served["estimate"], measured["estimate"])  # its members were refitted
    assert np.abs(served["estimate"] - tested["y"].to_numpy()).mean() < 0.8 * losses["single_best"]
