"""This is the only code that imports pyspark."""

import os

from personas.spark.workers import keep_zip_listings

if "SPARK_REUSE_WORKER" in os.environ:  # set only in a worker that outlives its task
    keep_zip_listings()
