"""Use the Spark session that the platform provides, or start a quiet local one."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from personas.errors import SetupError

_DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_SMALL_INPUT_BYTES = 20_000_000


def find_or_start(input_bytes: int = 0) -> SparkSession:
    """The session is never stopped here, because it may belong to the caller."""
    if active := SparkSession.getActiveSession():
        return active
    if "SPARK_REMOTE" in os.environ or "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return SparkSession.builder.getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return _under_spark_submit()
    return start_local(small=input_bytes < _SMALL_INPUT_BYTES)


def delta_package() -> str:
    scala = "2.12" if version("pyspark").startswith("3.") else "2.13"
    return f"io.delta:delta-spark_{scala}:{version('delta-spark')}"


def start_local(small: bool, overrides: dict[str, str] | None = None) -> SparkSession:
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which(f"{java_home}/bin/java" if java_home else "java"):
        raise SetupError("Spark needs Java 17; install it, and put it on PATH or set JAVA_HOME")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    # On a small table, the optimising compiler takes more time than it gives back.
    compiler = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m" if small else ""
    options: dict[str, Any] = {
        **_DELTA,
        **_for_one_machine(),
        "spark.jars.packages": delta_package(),
        "spark.driver.memory": "4g",
        "spark.driver.maxResultSize": "3g",
        "spark.driver.extraJavaOptions": f"-XX:+UseParallelGC {compiler}",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # slow on wide tables
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        **(overrides or {}),
    }
    descriptor, log = tempfile.mkstemp(prefix="personas-spark-", suffix=".log")
    try:
        with _output_sent_to(descriptor):
            return SparkSession.builder.appName("personas").config(map=options).getOrCreate()
    except RuntimeError as error:
        last_words = " ".join(Path(log).read_text(errors="replace").split())[-200:]
        raise SetupError(
            f"Spark did not start; it needs Java 17, and Maven once to fetch Delta. "
            f"See {log}, which ends: {last_words}"
        ) from error


@contextmanager
def configured(spark: SparkSession, options: dict[str, str]) -> Iterator[None]:
    """Change settings for a while, and give the session back as it was."""
    before = {key: spark.conf.get(key) for key in options}
    try:
        for key, value in options.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            spark.conf.set(key, str(old))


def _for_one_machine() -> dict[str, str]:
    """The defaults, 200 and 50 tasks, suit a cluster."""
    return {
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        "spark.databricks.delta.snapshotPartitions": "1",
    }


def _under_spark_submit() -> SparkSession:
    from pyspark import SparkConf, SparkContext

    context = SparkContext.getOrCreate()
    given = SparkConf()
    is_local = str(context.master).split("[")[0] == "local"
    for key, value in (_DELTA | (_for_one_machine() if is_local else {})).items():
        if not given.contains(key):
            context._jsc.sc().conf().set(key, value)
    if is_local and not given.contains("spark.log.level"):
        context.setLogLevel("ERROR")
    spark = SparkSession.builder.getOrCreate()
    loader = spark._jvm.Thread.currentThread().getContextClassLoader()  # type: ignore[union-attr]
    if loader.getResource("io/delta/sql/DeltaSparkSessionExtension.class") is None:
        raise SetupError(f"Spark lacks Delta; give spark-submit --packages {delta_package()}")
    return spark


@contextmanager
def _output_sent_to(descriptor: int) -> Iterator[None]:
    """A JVM started inside keeps writing there, which takes Ivy and log4j off the terminal."""
    originals = {stream: os.dup(stream) for stream in (1, 2)}
    for stream in originals:
        os.dup2(descriptor, stream)
    try:
        yield
    finally:
        for stream, original in originals.items():
            os.dup2(original, stream)
            os.close(original)
        os.close(descriptor)
