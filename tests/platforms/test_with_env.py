"""What `with-env` does about missing system packages, on a PATH of stand-in programs."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BARE = {"java": "exit 127", "ldconfig": "", "uname": "echo Linux", "sudo": 'shift; "$@"'}


def messages(folder, programs):
    """Run a program through `with-env`, whose Python packages count as installed."""
    for name in ("bash", "cat", "cksum", "dirname", "grep"):
        (folder / name).symlink_to(shutil.which(name))
    for name, script in (programs | {"program": "echo ran"}).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    pins = (ROOT / "setup.py").read_bytes() + (ROOT / "conf/pinned.txt").read_bytes()
    (folder / ".installed").write_bytes(subprocess.check_output("cksum", input=pins))
    environment = {"PATH": str(folder), "VENV": str(folder)}
    done = subprocess.run(
        [ROOT / "with-env", "program"], env=environment, capture_output=True, text=True, check=True
    )
    assert done.stdout == "ran\n"
    return done.stderr.splitlines()


@pytest.mark.parametrize(
    ("manager", "packages"),
    [
        ("apt-get", ["openjdk-17-jre-headless", "libgomp1"]),
        ("dnf", ["java-17-openjdk-headless", "libgomp"]),
    ],
)
def test_java_and_openmp_are_installed_if_they_are_missing(tmp_path, manager, packages):
    calls = messages(tmp_path, BARE | {manager: 'echo "$@"'})
    assert [call.split()[-1] for call in calls if call.startswith("install")] == packages


@pytest.mark.parametrize("managers", [{}, {"apt-get": "exit 100"}])
def test_what_cannot_be_installed_gets_one_line(tmp_path, managers):
    java, openmp = messages(tmp_path, BARE | managers)
    assert "install OpenJDK 17" in java
    assert "install libgomp1" in openmp


def test_a_complete_machine_is_left_alone(tmp_path):
    present = {"java": "", "ldconfig": "echo libgomp.so.1", "apt-get": 'echo "$@"'}
    assert messages(tmp_path, BARE | present) == []
