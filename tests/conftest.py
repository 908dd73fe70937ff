import os
import shutil
from importlib.util import find_spec

import pytest
from hypothesis import settings

from personas.engine.scratch import Scratch
from personas.store import model_files
from support import QUICK, on_spark, personas, two_regimes

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# Set before the workers start. Sums then round alike in every process, and none starves another.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


# The platform tests start sessions of their own.
FOR_TINY_TABLES = {
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the slow cases")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The tests that need Spark share one worker and its JVM. Others stay with their file."""
    for item in items:
        needs_jvm = "spark_session" in item.fixturenames and "exhaustive" not in item.keywords
        item.add_marker(pytest.mark.xdist_group("spark" if needs_jvm else item.path.stem))
        if "exhaustive" in item.keywords and not config.getoption("--exhaustive"):
            item.add_marker(pytest.mark.skip(reason="slow; give --exhaustive"))


@pytest.fixture(scope="session", autouse=True)
def in_memory():
    """Commands run on the `MemoryEngine`, unless a test has the fixture `spark`."""
    with pytest.MonkeyPatch.context() as patch:
        if find_spec("pyspark"):  # the GPU tests run without it
            from memory_engine import MemoryEngine

            patch.setattr("personas.spark.engine.connect", lambda *_: MemoryEngine())
            patch.setattr("personas.local.table.MOST_ROWS", 10**7)  # the joins of `pairs` are long
        yield


@pytest.fixture(scope="session")
def spark_session(tmp_path_factory):
    from personas.spark import session

    warehouse = str(tmp_path_factory.mktemp("warehouse"))
    return session.start_local(True, FOR_TINY_TABLES | {"spark.sql.warehouse.dir": warehouse})


@pytest.fixture
def spark(spark_session):
    with on_spark():
        yield spark_session


@pytest.fixture
def scratch(request, tmp_path_factory):
    """A scratch folder on the engine that the test's commands would use."""
    from personas.spark import engine

    if "spark" in request.fixturenames:
        request.getfixturevalue("spark")
    return Scratch(engine.connect(), str(tmp_path_factory.mktemp("scratch")))


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "regimes.csv"
    two_regimes(3_000).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def run_arguments(source):
    return ("run", "--input", source, "--label", "y", "--id", "Loan id", *QUICK)


@pytest.fixture(scope="session")
def run(run_arguments, tmp_path_factory):
    """A finished run of the default method. Tests that change it take a copy."""
    folder = tmp_path_factory.mktemp("runs") / "informed"
    personas(*run_arguments, "--output", folder)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return model_files.load(model_files.manifest(f"{run}/models", "1"))


@pytest.fixture(scope="session")
def rerun(run, run_arguments):
    """Copy the run and repeat it with more arguments, which redoes only what they affect."""

    def repeat(name, *arguments):
        folder = shutil.copytree(run, run.with_name(name))
        personas(*run_arguments, "--output", folder, *arguments)
        return folder

    return repeat


@pytest.fixture(scope="session")
def picking_run(rerun):
    """The run in which any member may be picked, although the network has all of the weight."""
    return rerun("picking", "--set", "select.rule=softmax_replay")


@pytest.fixture
def new_york(spark):
    from personas.spark import session

    with session.configured(spark, {"spark.sql.session.timeZone": "America/New_York"}):
        yield
