"""Refusals that come before Spark starts."""

import subprocess
import sys

import pytest
import torch

from personas.cli import task
from personas.config import Settings
from personas.errors import PersonasError, SetupError
from personas.spark import session
from personas.store.run_folder import RunFolder
from support import refusal


@pytest.fixture
def start(source, tmp_path):
    return ("run", "--input", source, "--output", tmp_path / "run")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "--label"),
        (("--label", "regimes"), "did you mean 'regime'"),
        (("--label", "y", "--input", "nowhere.csv"), "no data at"),
        (("--label", "y", "--config", "nowhere.yaml"), "no settings file"),
        (("--label", "y", "--method", "best"), "'informed', 'route' or 'paper'"),
        (("--label", "y", "--costs", "a,b"), "go with no --label"),
        (("--label", "y", "--input", "s3://key:hunter2@bucket/a"), "holds a password"),
        (("--label", "y", "--predictions", "x"), "two or more"),
        (("--label", "y", "--schema", "a;drop"), "not a schema"),
        (("--label", "y", "--lable", "y"), "unrecognized arguments"),
    ],
)
def test_bad_arguments_leave_nothing_behind(capsys, start, tmp_path, arguments, cause):
    assert cause in refusal(capsys, *start, *arguments)
    assert not (tmp_path / "run").exists()


def test_an_empty_file_is_refused(capsys, start, tmp_path):
    (tmp_path / "empty.csv").write_text("\n\n")
    assert "is empty" in refusal(capsys, *start, "--label", "y", "--input", tmp_path / "empty.csv")


@pytest.mark.parametrize("name", ["thesis.txt", "claims/1", "claims/2021.csv", f".{'a' * 32}"])
def test_a_folder_of_other_things_is_left_alone(capsys, start, tmp_path, name):
    (mine := tmp_path / "run" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    assert "not a run" in refusal(capsys, *start, "--label", "mistyped")
    assert [path for path in (tmp_path / "run").rglob("*") if path.is_file()] == [mine]


def test_a_refusal_leaves_the_users_empty_folder(capsys, start, tmp_path):
    (tmp_path / "run").mkdir()
    assert "not a column" in refusal(capsys, *start, "--label", "mistyped")
    assert list((tmp_path / "run").iterdir()) == []


def test_a_refusal_leaves_what_the_user_added_meanwhile(tmp_path):
    def add_and_refuse():
        with RunFolder.for_training(str(tmp_path / "run"), Settings()):
            (tmp_path / "run/notes.txt").write_text("mine")
            raise PersonasError

    with pytest.raises(PersonasError):
        add_and_refuse()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["notes.txt"]


def test_an_output_that_cannot_be_written_is_named(capsys, start, tmp_path):
    (tmp_path / "file").touch()
    said = refusal(capsys, *start, "--label", "y", "--output", tmp_path / "file/run")
    assert f"cannot write {tmp_path}/file/run" in said


def test_a_run_may_not_lie_in_its_input(capsys, source):
    arguments = ("--input", source.parent, "--label", "y", "--output", source.parent / "run")
    assert "lies in the input" in refusal(capsys, "run", *arguments)


def test_a_stage_needs_a_run(capsys, tmp_path):
    assert "there is no run" in refusal(capsys, "fit", "--run", tmp_path)


def test_a_newer_format_is_refused(capsys, tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    assert "format 99" in refusal(capsys, "fit", "--run", tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_refused(capsys, start):
    assert "no GPU" in refusal(capsys, *start, "--label", "y", "--set", "device=cuda")


def test_missing_java_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(SetupError, match="Java 17"):
        session.start_local(small=True)


def test_a_scheduled_task_raises_and_never_exits(tmp_path, capsys):
    with pytest.raises(PersonasError, match="there is no run"):
        task(["status", f"--run={tmp_path}"])
    task(["--help"])
    assert "usage: personas" in capsys.readouterr().out


def test_help_needs_no_heavy_import():
    script = "import sys, personas.cli; print({'pyspark', 'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
