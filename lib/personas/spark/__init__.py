"""Carry out the engine's work on Spark. No other code imports pyspark."""

import os

from personas.spark.workers import keep_zip_listings

if "SPARK_REUSE_WORKER" in os.environ:  # set only in a worker that outlives its task
    keep_zip_listings()
