"""The product in processes of its own, and the table that the shipped job files expect."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd

from support import two_regimes

BIN = Path(sys.executable).parent
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def loans(rows, seed=0):
    return two_regimes(rows, seed).rename(columns={"Loan id": "id", "y": "int_rate", "z (m)": "z"})


def applications():
    """Forty rows for the first of March, and as many for the next day."""
    days = pd.to_datetime(["2021-03-01", "2021-03-02"] * 40)
    return loans(80, seed=1).drop(columns="int_rate").assign(day=days)


def environment(**changes):
    """Without the test's own Spark session, which a child would otherwise take for its."""
    kept = {key: value for key, value in os.environ.items() if "SPARK" not in key}
    usual = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    return kept | usual | {"PATH": path} | {key: str(value) for key, value in changes.items()}


def succeed(*command, cwd=None, **changes):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(**changes), capture_output=True, text=True
    )
    assert done.returncode == 0, f"{done.stderr[-3_000:]}\n{done.stdout[-3_000:]}"
    return done.stdout + done.stderr


def spark_defaults(folder, options):
    """A folder for SPARK_CONF_DIR, which is how a platform configures spark-submit."""
    folder.mkdir()
    usual = {
        "spark.master": "local[1]",
        "spark.sql.shuffle.partitions": 1,
        "spark.ui.enabled": "false",
        "spark.driver.extraJavaOptions": QUICK_JVM,
    }
    lines = (f"{key} {value}\n" for key, value in (usual | options).items())
    (folder / "spark-defaults.conf").write_text("".join(lines))
    return folder


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]
