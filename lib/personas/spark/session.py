"""Use the Spark session that the platform provides, or start a quiet local one."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyspark
from filelock import FileLock
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from personas import threads
from personas.errors import SetupError

_DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_PROVIDED, _SUBMITTED = {"SPARK_REMOTE", "DATABRICKS_RUNTIME_VERSION"}, "PYSPARK_GATEWAY_PORT"
_TASK_ATTEMPTS = 3
_FAILED_DOWNLOAD = re.compile("unresolved dependency|download failed|org.apache.ivy")
_SMALL_INPUT_BYTES = 20_000_000
# What speeds up large tables only costs time on small ones: planning again, and file statistics.
_FOR_SMALL_TABLES = {
    "spark.sql.shuffle.partitions": str(threads.machine_cores()),
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.databricks.delta.stats.collect": "false",
    "spark.databricks.delta.stats.skipping": "false",
    "spark.databricks.delta.writeChecksumFile.enabled": "false",
}
# A local session has no use for it, and Delta 4.5 asks for a version that not every mirror has.
WITHOUT_UNITY_CATALOG = {
    "spark.jars.excludes": "io.unitycatalog:unitycatalog-client,io.unitycatalog:unitycatalog-hadoop"
}
# By Spark version: Delta, and the S3 connector that suits its Hadoop.
PACKAGES = {
    "3.5": ("io.delta:delta-spark_2.12:3.3.2", "org.apache.hadoop:hadoop-aws:3.3.4"),
    "4.0": ("io.delta:delta-spark_2.13:4.0.1", "org.apache.hadoop:hadoop-aws:3.4.1"),
    "4.1": ("io.delta:delta-spark_4.1_2.13:4.4.1", "org.apache.hadoop:hadoop-aws:3.4.2"),
    "4.2": ("io.delta:delta-spark_4.2_2.13:4.4.1", "org.apache.hadoop:hadoop-aws:3.5.0"),
    "4.3": ("io.delta:delta-spark_4.3_2.13:4.5.0", "org.apache.hadoop:hadoop-aws:3.5.0"),
}


def find_or_start(input_bytes: int = 0, locations: Sequence[str] = ()) -> SparkSession:
    """Return the platform's or the user's session, or else start a local one.

    The session is never stopped here, because it may belong to the caller.
    """
    if active := SparkSession.getActiveSession():
        return active
    if _PROVIDED & os.environ.keys():
        return SparkSession.builder.getOrCreate()
    if _SUBMITTED in os.environ:
        return _under_spark_submit()
    uses_s3 = any(location.startswith(("s3://", "s3a://")) for location in locations)
    return start_local(input_bytes < _SMALL_INPUT_BYTES, s3_options() if uses_s3 else None)


def would_start_local() -> bool:
    """Tell whether `find_or_start` would have to start a Spark of its own."""
    return not (SparkSession.getActiveSession() or {*_PROVIDED, _SUBMITTED} & os.environ.keys())


def cores(spark: SparkSession) -> int:
    """Count the tasks that run at once. Spark Connect does not tell, so this machine stands in."""
    return spark.sparkContext.defaultParallelism if is_classic(spark) else threads.machine_cores()


def is_classic(spark: SparkSession) -> bool:
    """Tell it from a session of Spark Connect, which has no `sparkContext`."""
    return "connect" not in type(spark).__module__


def is_one_machine(spark: SparkSession) -> bool:
    return is_classic(spark) and str(spark.sparkContext.master).split("[")[0] == "local"


def delta_package() -> str:
    return _packages()[0]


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
        **WITHOUT_UNITY_CATALOG,
        **_for_one_machine(),
        **(_FOR_SMALL_TABLES if small else {}),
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
            with _download_lock():
                master = _launched(SparkConf().setAll(list(options.items()))).get("spark.master")
            builder = SparkSession.builder.appName("personas").master(_with_retries(master))
            return builder.config(map=options).getOrCreate()
    except RuntimeError as error:
        said = " ".join(Path(log).read_text(errors="replace").split())
        cause = (
            f"Maven did not deliver {options['spark.jars.packages']}; check the network"
            if _FAILED_DOWNLOAD.search(said)
            else "it needs Java 17"
        )
        raise SetupError(
            f"Spark did not start: {cause}. See {log}, which ends: {said[-200:]}"
        ) from error


def _launched(options: SparkConf | None = None) -> SparkConf:
    """Start the JVM, which fetches any packages, and return the settings that it was given."""
    SparkContext._ensure_initialized(conf=options)
    return SparkConf()


def _download_lock() -> FileLock:
    """Return the lock to hold while Spark fetches its packages.

    Ivy does not lock its cache, so two first starts would spoil each other's downloads.
    """
    folder = Path.home() if os.access(Path.home(), os.W_OK) else Path(tempfile.gettempdir())
    return FileLock(folder / ".personas-ivy.lock")


def _with_retries(master: str | None) -> str:
    """Return a local master that tries a failed task again.

    A cluster tries a failed task again, but a local Spark does so only if its master says.
    """
    local = re.fullmatch(r"local(?:\[(\d+|\*)])?", master or "local[*]")
    return f"local[{local[1] or 1},{_TASK_ATTEMPTS}]" if local else str(master)


@contextmanager
def configured(spark: SparkSession, options: dict[str, str]) -> Iterator[None]:
    """Change settings for a while, and give the session back as it was."""
    before = {key: spark.conf.get(key, None) for key in options}
    try:
        for key, value in options.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, old in before.items():
            if old is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, old)


def _packages() -> tuple[str, str]:
    if (release := pyspark.__version__[:3]) not in PACKAGES:
        raise SetupError(
            f"personas sets up Delta for Spark {', '.join(PACKAGES)}, and this is {release}; "
            "start a session with Delta yourself"
        )
    return PACKAGES[release]


def s3_options() -> dict[str, str]:
    """Return the settings with which a local Spark reads S3.

    Hadoop reads the keys from the environment as boto does, but not the endpoint.
    """
    options = {"impl": "org.apache.hadoop.fs.s3a.S3AFileSystem"}
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        options |= {"endpoint": endpoint, "path.style.access": "true"}
    if region := os.environ.get("AWS_DEFAULT_REGION"):
        options["endpoint.region"] = region
    return {
        "spark.jars.packages": ",".join(_packages()),
        "spark.hadoop.fs.s3.impl": options["impl"],
        **{f"spark.hadoop.fs.s3a.{key}": value for key, value in options.items()},
    }


def _for_one_machine() -> dict[str, str]:
    """Lower the defaults of 200 and 50 tasks, which suit a cluster.

    With long reads, cores wait for the last.
    """
    return {
        "spark.sql.files.maxPartitionBytes": "48m",
        "spark.sql.shuffle.partitions": str(2 * threads.machine_cores()),
        "spark.databricks.delta.snapshotPartitions": "1",
    }


def _under_spark_submit() -> SparkSession:
    given = _launched()
    master = _with_retries(given.get("spark.master"))
    context = SparkContext.getOrCreate(SparkConf().setMaster(master))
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
    """Send the process's output to this file, inside the block.

    A JVM started inside keeps writing there, which takes Ivy and log4j off the terminal.
    """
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
