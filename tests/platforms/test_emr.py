"""The EMR files' own argument lists, under a local spark-submit. EMR is not run."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import boto3
import botocore.session
import numpy as np
import pandas as pd
import pytest
from botocore.validate import validate_parameters
from deltalake import write_deltalake
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from personas.engine import delta
from personas.serving import outputs
from personas.spark.session import PACKAGES, WITHOUT_UNITY_CATALOG, s3_options
from personas.stage import STAGES
from personas.store import claim
from personas.store.pair_stream import PairStream
from processes import applications, loans, spark_defaults, succeed
from support import ROOT, TINY_SETTINGS, table

BUCKET = "my-bucket"
SECRET = "a-dummy-secret-that-must-not-be-recorded"


def shipped(name):
    return json.loads((ROOT / "conf/emr" / f"{name}.json").read_text())


def inputs():
    return {
        "data/loans/part.csv": loans(600).to_csv(index=False),
        "data/applications/part.csv": applications().to_csv(index=False),
        "personas/settings.yaml": TINY_SETTINGS,
    }


@pytest.mark.parametrize(
    ("service", "operation", "request_"),
    [
        ("emr", "AddJobFlowSteps", {"JobFlowId": "j", "Steps": shipped("retrain-steps")}),
        ("emr", "AddJobFlowSteps", {"JobFlowId": "j", "Steps": shipped("nightly-steps")}),
        (
            "emr",
            "RunJobFlow",
            {"Name": "n", "Instances": {}, "Configurations": shipped("cluster-configurations")},
        ),
        ("emr-serverless", "StartJobRun", {"clientToken": "t", **shipped("serverless-retrain")}),
        ("emr-serverless", "StartJobRun", {"clientToken": "t", **shipped("serverless-nightly")}),
    ],
)
def test_requests_fit_botocores_models(service, operation, request_):
    model = botocore.session.get_session().get_service_model(service).operation_model(operation)
    validate_parameters(request_, model.input_shape)
    with pytest.raises(botocore.exceptions.ParamValidationError):
        validate_parameters(request_ | {"misspelt": 1}, model.input_shape)


@pytest.fixture
def s3(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for key, value in variables.items():
        monkeypatch.setenv(key, value)
    yield (bucket := boto3.resource("s3").create_bucket(Bucket=BUCKET))
    bucket.objects.delete()  # a process's servers share their buckets
    server.stop()
    S3FileSystem.clear_instance_cache()  # its clients know the address of this server


def test_shards_stream_from_a_bucket(s3):
    stream = PairStream(f"s3://{BUCKET}/scratch", shape=(2, 3))
    stream.write_shard(0, written := np.arange(12, dtype=np.float32).reshape(2, 2, 3))
    with closing(stream.shards()) as shards:
        np.testing.assert_array_equal(next(shards), written)


def test_a_table_in_a_bucket_is_read_without_spark(s3, tmp_path):
    write_deltalake(tmp_path, written := pd.DataFrame({"name": ["a", None], "size": [1.5, 2]}))
    for file in (each for each in tmp_path.rglob("*") if each.is_file()):
        s3.upload_file(file, f"run/metrics/{file.relative_to(tmp_path)}")
    pd.testing.assert_frame_equal(delta.read(f"s3a://{BUCKET}/run/metrics").to_pandas(), written)


def test_writers_of_one_table_in_a_bucket_take_turns(s3, monkeypatch):
    monkeypatch.setattr(claim, "_LOOK_SECONDS", 0.01)
    s3.put_object(Key="picks/count", Body="0")

    def add_one(_):
        with outputs.in_turn(None, f"s3://{BUCKET}/picks"):
            count = int(s3.Object("picks/count").get()["Body"].read())
            s3.put_object(Key="picks/count", Body=str(count + 1))

    with ThreadPoolExecutor(3) as jobs:
        list(jobs.map(add_one, range(9)))
    assert [each.get()["Body"].read() for each in s3.objects.all()] == [b"9"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("by_stage", [False, pytest.param(True, marks=pytest.mark.lengthy)])
def test_the_steps_run_on_s3_in_fresh_processes(s3, tmp_path, by_stage):
    for key, content in inputs().items():
        s3.put_object(Key=key, Body=content)
    retrain, nightly = (
        [part.replace("/opt/personas", str(ROOT)) for part in step["HadoopJarStep"]["Args"]]
        for step in [*shipped("retrain-steps"), *shipped("nightly-steps")]
    )
    commands = [retrain]
    if by_stage:
        first, *later = (
            ROOT / f"jobs/{name}.py" for name, step in STAGES.items() if not step.part_of
        )
        commands = [["spark-submit", first, *retrain[retrain.index("--input") :]]]
        commands += [["spark-submit", job, "--run", f"s3://{BUCKET}/runs/loans"] for job in later]

    defaults, said = spark_defaults(tmp_path / "conf", s3_options()), ""
    for number, command in enumerate([*commands, nightly]):
        (fresh := tmp_path / str(number)).mkdir()
        said += succeed(*command, cwd=fresh, TMPDIR=fresh, SPARK_CONF_DIR=defaults)
    assert "On this table, use" in said
    assert "Wrote 40 selections by model 1 to s3://my-bucket/picks" in said

    stored = {each.key: each for each in s3.objects.all() if not each.key.endswith("/")}
    assert {"runs/loans/report.html", "picks/_delta_log/00000000000000000000.json"} < set(stored)
    assert not [key for key in stored if "/scratch/" in key or "/claims/" in key]
    records = (
        each.get()["Body"].read().decode() for key, each in stored.items() if key.endswith("json")
    )
    assert SECRET not in said + "".join(records)


def installed(name):
    """The packages in which another set differs, kept beside this environment's."""
    folder, pins = Path(sys.prefix, name), ROOT / f"conf/pinned-{name}.txt"
    done = folder / "installed.txt"
    if not (done.exists() and done.read_text() == pins.read_text()):
        install = ("install", "--quiet", "--no-deps", "--upgrade", "--target", folder, "-r", pins)
        succeed(sys.executable, "-m", "pip", *install)
        done.write_text(pins.read_text())
    return folder


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("pins", "versions"), [("spark3", ["3.5", "1.5", "1.2"]), ("spark4", ["4.3", "2.3", "2.4"])]
)
def test_the_serverless_jobs_run_on_other_sparks(spark, pins, versions, tmp_path):
    packages = installed(pins)
    for key, content in inputs().items():
        (tmp_path / key).parent.mkdir(parents=True)
        (tmp_path / key).write_text(content)
    delta = {"spark.jars.packages": PACKAGES[versions[0]][0], **WITHOUT_UNITY_CATALOG}
    defaults = spark_defaults(tmp_path / "conf", delta)
    run, late = tmp_path / "runs/loans", tmp_path / "late.csv"

    def submit(script, *arguments):
        command = (packages / "pyspark/bin/spark-submit", ROOT / "jobs" / script, *arguments)
        places = {"SPARK_HOME": packages / "pyspark", "SPARK_CONF_DIR": defaults}
        return succeed(*command, cwd=tmp_path, PYTHONPATH=packages, **places)

    def submit_shipped(name):
        job = shipped(name)["jobDriver"]["sparkSubmit"]
        submit(
            job["entryPoint"].removeprefix(f"s3://{BUCKET}/personas/jobs/"),
            *(part.replace(f"s3://{BUCKET}", str(tmp_path)) for part in job["entryPointArguments"]),
        )

    submit_shipped("serverless-retrain")
    used = json.loads((run / "run.json").read_text())["stages"]["train"]["libraries"]
    assert [used[name][:3] for name in ("pyspark", "pandas", "numpy")] == versions
    for rows, new in ((100, 100), (130, 30)):  # the second is merged into the first
        loans(130, seed=2).assign(id=range(10_000, 10_130))[:rows].to_csv(late, index=False)
        assert f"{new} new or corrected" in submit("update.py", "--run", run, "--input", late)
    submit_shipped("serverless-nightly")
    assert table(tmp_path / "picks")["id"].tolist() == applications()["id"][::2].tolist()


@pytest.mark.parametrize("job", ["retrain", "nightly"])
def test_every_job_has_a_time_limit(job):
    assert shipped(f"serverless-{job}")["executionTimeoutMinutes"] > 0
    assert [step["HadoopJarStep"]["Args"][0] for step in shipped(f"{job}-steps")] == ["timeout"]


@pytest.mark.parametrize("file", ["bootstrap.sh", "Dockerfile"])
def test_the_installs_take_the_pins_of_spark_3(file):
    [merge] = re.findall(r"awk [^>]+", (ROOT / "conf/emr" / file).read_text())
    pins = succeed("bash", "-c", merge.replace("/opt/personas/", ""), cwd=ROOT / "conf").split()
    assert [pin[:11] for pin in pins if pin.startswith(("pyspark=", "pandas="))] == [
        "pandas==1.5",
        "pyspark==3.",
    ]
    assert any(pin.startswith("catboost==") for pin in pins)
