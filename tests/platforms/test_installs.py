"""Installed copies, used over Spark Connect from a project with its own lib/ and jobs/."""

import shutil
import sys
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement

from processes import loans, succeed
from support import ROOT, TINY_SETTINGS, table

pytestmark = pytest.mark.exhaustive

PIP = (sys.executable, "-m", "pip", "--quiet")
JOB = """
import sys
from pyspark.sql import SparkSession
import lib.mine, personas
from personas.cli import task
from personas.spark.session import delta_package

spark = (
    SparkSession.builder.remote("local[1]")
    .config("spark.jars.packages", delta_package())
    .config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
    .config("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog")
    .config("spark.connect.grpc.binding.address", "127.0.0.1")
    .config("spark.databricks.delta.snapshotPartitions", 1)
    .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1")
    .getOrCreate()
)
spark.conf.set("spark.sql.shuffle.partitions", 1)
spark.conf.set("spark.sql.ansi.enabled", sys.argv[1])
task(["inspect", "--input=loans.csv", "--config=paper"])
task(["run", "--input=loans.csv", "--label=int_rate", "--output=run", "--config=tiny.yaml"])
task(["select", "--run=run", "--input=loans.csv", "--where=x > 0", "--batch=1", "--output=picks"])
print(personas.__file__, type(spark).__module__, spark.range(3).count())
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    for name in ("lib", "jobs"):
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.pyc", "*.egg-info")
        )
    succeed("git", "init", cwd=folder)
    succeed("git", "add", ".", cwd=folder)
    succeed("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy", cwd=folder)
    return folder


@pytest.mark.parametrize(("form", "ansi"), [("wheel", "true"), ("git", "false")])
def test_an_install_runs_the_main_job(spark, checkout, tmp_path, form, ansi):
    source, site, project = f"git+{checkout.as_uri()}", tmp_path / "site", tmp_path / "project"
    if form == "wheel":
        succeed(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout)
        [source] = tmp_path.glob("*.whl")
    succeed(*PIP, "install", "--no-deps", "--target", site, source)
    assert {path.name for path in site.iterdir() if "info" not in path.name} == {"personas", "bin"}

    [installed] = distributions(path=[str(site)])
    needs = [Requirement(line) for line in installed.requires if "extra ==" not in line]
    ranges = {need.name: need.specifier for need in needs}
    assert "delta-spark" not in ranges
    platforms = {"pyspark": ["3.5.2", "4.0.0"], "pandas": ["1.5.3", "2.2.3"], "numpy": ["1.26.4"]}
    assert all(version in ranges[name] for name, each in platforms.items() for version in each)

    files = {
        "lib/mine.py": "",
        "lib/__init__.py": "",
        "jobs/job.py": JOB,
        "tiny.yaml": TINY_SETTINGS,
    }
    for name, content in {**files, "loans.csv": loans(600).to_csv(index=False)}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(content)
    said = succeed(sys.executable, "-m", "jobs.job", ansi, cwd=project, PYTHONPATH=site)
    assert f"{site}/personas/__init__.py pyspark.sql.connect.session 3" in said
    assert len(table(project / "picks")) == (loans(600)["x"] > 0).sum()
