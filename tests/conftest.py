import shutil

import pytest
from hypothesis import settings

from personas.storage import session
from support import QUICK, personas, two_regimes

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    return session.start_local(small=True, overrides={"spark.sql.shuffle.partitions": "2"})


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "regimes.csv"
    two_regimes(3_000).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def run_arguments(source):
    return ("run", "--input", source, "--label", "y", "--id", "Loan id", *QUICK)


@pytest.fixture(scope="session")
def run(spark, run_arguments, tmp_path_factory):
    """A finished run of the default method. Tests that change it take a copy."""
    folder = tmp_path_factory.mktemp("runs") / "informed"
    personas(*run_arguments, "--output", folder)
    return folder


@pytest.fixture(scope="session")
def rerun(run, run_arguments):
    """Copy the run and repeat it with more arguments, which redoes only what they affect."""

    def repeat(name, *arguments):
        folder = shutil.copytree(run, run.with_name(name))
        personas(*run_arguments, "--output", folder, *arguments)
        return folder

    return repeat
