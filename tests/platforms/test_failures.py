"""After any failure, the same command finishes with the tables of an undisturbed run.

All cases: pytest --exhaustive tests/platforms/test_failures.py
"""

import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyspark
import pytest

from memory_engine import MemoryEngine
from personas.spark.session import delta_package
from personas.stages import prepare
from personas.store.run_folder import RunFolder
from personas.training.progress import Progress
from processes import environment, loans, spark_defaults
from support import ROOT, TINY_SETTINGS, assert_same, facts, on_spark, personas, refusal, trips

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("spark")]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failures")
    loans(800).to_csv(folder / "loans.csv", index=False)
    (folder / "tiny.yaml").write_text(TINY_SETTINGS)
    return (
        "--input",
        folder / "loans.csv",
        "--label",
        "int_rate",
        "--config",
        folder / "tiny.yaml",
    )


@pytest.fixture(scope="module")
def undisturbed(command, spark_session):
    with on_spark():
        personas("run", *command, "--output", folder := command[1].with_name("undisturbed"))
    return folder


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def assert_finishes(command, run, undisturbed):
    personas("run", *command, "--output", run)
    for name in ("rows", "errors", "performance", "embeddings", "selections"):
        assert_same(run, undisturbed, name)
    assert_same(run, undisturbed, "pairs", ("kind", "draw"))
    assert_same(run, undisturbed, "metrics", ("selector",))


def up_to(stage, undisturbed, run):
    """A copy of the run that has to be redone from this stage on, and has no model."""
    shutil.copytree(undisturbed, run, ignore=shutil.ignore_patterns("models"))
    for file in facts(run, stage)["files"]:
        (run / file).unlink()
    for table in facts(run, stage)["tables"]:
        shutil.rmtree(run / table)


@contextlib.contextmanager
def started(*command, until, **variables):
    """A job that has just said `until`. It is killed with all its processes afterwards."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen(list(map(str, command)), env=environment(**variables), **pipes) as job:
        try:
            assert any(until in line for line in job.stdout), f"the job never said {until}"
            yield job
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [job, *job.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


def test_killed_training_resumes_from_its_checkpoint(command, undisturbed, run, capsys):
    up_to("train", undisturbed, run)
    with started(
        sys.executable, "-m", "personas", "run", *command, "--output", run, until="step 60"
    ):
        pass
    assert_finishes(command, run, undisturbed)
    said = capsys.readouterr().err
    assert "resuming from its checkpoint" in said
    assert "step 60:" not in said


def test_a_source_that_changes_is_never_used_quietly(command, run, tmp_path, monkeypatch, capsys):
    source = shutil.copy(command[1], tmp_path / "loans.csv")
    arguments = ("prepare", *command, "--input", source, "--output", run)

    def grow_then_prepare(*given, original=prepare.prepare):
        loans(900).to_csv(source, index=False)
        return original(*given)

    with monkeypatch.context() as patch:
        patch.setattr(prepare, "prepare", grow_then_prepare)
        assert "changed while it was being read" in refusal(capsys, *arguments)
    personas(*arguments)
    assert facts(run, "prepare")["rows"] == 900

    loans(700).to_csv(source, index=False)
    personas("fit", "--run", run)
    personas("status", "--run", run)
    said = capsys.readouterr()
    assert "The input has changed since prepare" in said.err
    assert "stale: read an input that has since changed" in said.out


@pytest.mark.lengthy
def test_a_kill_in_every_stage(command, undisturbed, run):
    for stage in Progress(MemoryEngine(), RunFolder.open(str(undisturbed))).order():
        job = (sys.executable, "-m", "personas", "run", *command, "--output", run)
        with started(*job, until=f"[{stage}]\n"):
            time.sleep(0.8 * facts(undisturbed, stage)["seconds"] * (stage != "report"))
    assert_finishes(command, run, undisturbed)


@pytest.mark.lengthy
def test_a_failing_write(command, undisturbed, run, capsys):
    up_to("pairs", undisturbed, run)
    shutil.rmtree(run / "embeddings")
    (run / "embeddings").write_text("a file, where the table should go")
    assert f"cannot write {run}/embeddings" in refusal(capsys, "run", *command, "--output", run)
    (run / "embeddings").unlink()
    assert_finishes(command, run, undisturbed)


def finish_without_an_executor(arguments, stage, tmp_path):
    """Run on two executor processes, and kill one a moment after the job has said `stage`."""
    cluster = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.jars.packages": delta_package(),
        "spark.log.level": "ERROR",
    }
    variables = {
        "SPARK_CONF_DIR": spark_defaults(tmp_path / "conf", cluster),
        "SPARK_HOME": Path(pyspark.__file__).parent,
        "SPARK_SCALA_VERSION": "2.13",
    }
    submit = ("spark-submit", ROOT / "jobs/run.py", *arguments)
    with started(*submit, until=stage, **variables) as job:
        time.sleep(3)
        commands = {each: each.as_dict(["cmdline"])["cmdline"] for each in job.children(True)}
        first, _ = (each for each, line in commands.items() if "ExecutorBackend" in str(line))
        first.kill()
        assert "On this table, use" in job.stdout.read()
        assert job.wait() == 0


@pytest.mark.lengthy
def test_an_executor_is_killed_in_train(command, undisturbed, run, tmp_path):
    finish_without_an_executor((*command, "--output", run), "[train]", tmp_path)
    assert_finishes(command, run, undisturbed)


@pytest.mark.lengthy
def test_an_executor_is_killed_while_the_members_learn_from_all_rows(run, tmp_path):
    trips(66_000).to_parquet(source := tmp_path / "trips.parquet")
    settings = {
        "pool.algorithms": "[gradient_boosting, mlp]",
        "pool.effort": 0.2,
        "pool.share_rows": 30_000,
        "train.min_steps": 20,
        "pairs.count": 2_000,
    }
    command = ("--input", source, "--label", "fare", "--id", "id")
    command += tuple(f"--set={key}={value}" for key, value in settings.items())
    personas("run", *command, "--output", undisturbed := tmp_path / "undisturbed")
    finish_without_an_executor((*command, "--output", run), "these go on to all", tmp_path)
    for name in ("errors", "embeddings", "selections"):
        assert_same(run, undisturbed, name)
