"""What speed.py sets the pipeline against. Each prints `[name]` where its timed part begins."""

import os
import sys
from pathlib import Path

import joblib
import pandas as pd
import pyarrow.parquet as pq

from personas.ensemble.tuned_boosting import tuned_boosting
from personas.pool.labelled import PoolRows
from personas.spark import session
from personas.spark.frames import matrix
from personas.spark.training.samples import VALIDATION_ROWS
from personas.store import model_files
from personas.store.run_folder import RunFolder
from personas.tasks.task import Regression

BATCH_ROWS = 10_000


def announce(name):
    print(f"[{name}]", flush=True)


def rows_of(run, split="*"):
    """Features and labels, as `score` saw them. A benchmark's run has one version of each table."""
    files = list(Path(run, "errors").glob(f"split={split}/*.parquet"))
    table = pq.ParquetDataset(files).read(["features", "label"])
    return matrix(table["features"]), table["label"].to_numpy()


def examples_of(run, split, task):
    features, label = rows_of(run, split)
    return task.examples(features, label[:, None], label, fold=label * 0, block=label * 0)


def copy(source, target):
    spark = session.start_local(small=False)
    announce("copy")
    table = spark.read.csv(source, header=True, inferSchema=True, multiLine=True, escape='"')
    table.write.save(target, "delta", "overwrite")


def boosting(run):
    """The `tuned_boosting` baseline by itself, on rows in memory."""
    stored, task = RunFolder.open(run), Regression()
    asked, pool = stored.settings.evaluate, stored.part("pool_rows").get()
    train, held = (examples_of(run, split, task) for split in ("train", "validation"))
    own = pool[:0] if stored.settled.pool.cross_fit else pool
    taught, tuning = (
        PoolRows(each.features, each.label, each.fold, pool.blocks, pool.seed)
        for each in (train[: asked.max_rows], held[:VALIDATION_ROWS:2])  # as many as tune in a run
    )
    announce("boosting")
    fitting = tuned_boosting(own.joined(taught), tuning, task, asked.boosting_rounds)
    fitting.finish(joblib.Parallel(-1)(joblib.delayed(fit)() for fit in fitting.fits))


def predict(run):
    features, models = rows_of(run)[0], RunFolder.open(run).part("pool").get().models.values()
    workers = os.cpu_count()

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
