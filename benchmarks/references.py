"""What speed.py sets the pipeline against. Each prints `[name]` where its timed part begins."""

import os
import sys
from pathlib import Path

import joblib
import pandas as pd
import pyarrow.parquet as pq

from personas import PersonaRegressor
from personas.ingest.packing import matrix
from personas.spark import session
from personas.store import model_files

BATCH_ROWS = 10_000


def announce(name):
    print(f"[{name}]", flush=True)


def rows_of(run, split="*"):
    """Features and labels, as `score` saw them. A benchmark's run has one version of each table."""
    files = list(Path(run, "errors").glob(f"split={split}/*.parquet"))
    table = pq.ParquetDataset(files).read(["features", "label"])
    return matrix(table["features"]), table["label"].to_numpy()


def copy(source, target):
    spark = session.start_local(small=False)
    announce("copy")
    table = spark.read.csv(source, header=True, inferSchema=True, multiLine=True, escape='"')
    table.write.save(target, "delta", "overwrite")


def memory(source, label):
    """The same training by the estimator, with no Spark."""
    table = pd.read_csv(source)
    announce("memory")
    PersonaRegressor().fit(table.drop(columns=label), table[label])


def predict(run):
    """The members that the published model runs, on every core."""
    served = model_files.load(model_files.manifest(f"{run}/models"))
    idle, features, workers = served.selector.policy.idle, rows_of(run)[0], os.cpu_count()
    models = [model for at, model in enumerate(served.pool.models.values()) if at not in idle]

    def predict_share(worker):
        if worker == workers - 1:  # only now has every worker been sent the models and rows
            announce("predict")
        for start in range(worker * BATCH_ROWS, len(features), workers * BATCH_ROWS):
            for model in models:
                model.predict(features[start : start + BATCH_ROWS])

    joblib.Parallel(workers)(joblib.delayed(predict_share)(worker) for worker in range(workers))


def select(run):
    predictor, features = model_files.load(model_files.manifest(f"{run}/models")), rows_of(run)[0]
    raw = pd.DataFrame(index=range(len(features)))
    announce("chosen")
    predictor.select(features, raw)
    announce("bare")
    predictor.pool.predict(features, raw)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
