"""A run on a real HDFS of one node. Maven has no libhdfs, so Python reaches it by WebHDFS."""

import subprocess
import time
from pathlib import Path
from urllib.request import urlretrieve

import pyspark
import pytest

from personas.spark.session import delta_package
from processes import BIN, QUICK_JVM, free_port, loans, spark_defaults, succeed
from support import TINY_SETTINGS

MAVEN = "https://repo1.maven.org/maven2"
JARS = (
    "org/apache/hadoop/hadoop-client-minicluster/3.4.1/hadoop-client-minicluster-3.4.1.jar",
    "javax/xml/bind/jaxb-api/2.3.1/jaxb-api-2.3.1.jar",
    "junit/junit/4.13.2/junit-4.13.2.jar",
    "org/mockito/mockito-core/2.28.2/mockito-core-2.28.2.jar",
)
CLIENT = """
import getpass
from fsspec.implementations.webhdfs import WebHDFS

class Hdfs(WebHDFS):
    def __init__(self, **_):
        super().__init__("127.0.0.1", {port}, user=getpass.getuser())
"""
JOB = """
from personas.cli import task
from personas.filesystem import files, locations
from personas.spark import session, tables

files.write(locations.absolute("hdfs:/in/loans.csv"), open("loans.csv", "rb").read())
task(["run", "--input=hdfs:/in", "--label=int_rate", "--output=hdfs:/run", "--config=tiny.yaml"])
for output in ("hdfs:/picks", "hdfs:///picks", "picks"):
    task(["select", "--run=hdfs:///run", "--input=loans.csv", "--batch=1", f"--output={output}"])
picks = locations.absolute("hdfs:/picks")
print("Rows:", tables.read(session.find_or_start(), picks).count())
"""


@pytest.fixture
def hdfs(tmp_path):
    """The ports of the name node and of WebHDFS."""
    (folder := tmp_path / "hdfs").mkdir()
    for jar in JARS:
        urlretrieve(f"{MAVEN}/{jar}", folder / Path(jar).name)
    ports, ready = (free_port(), free_port()), folder / "ready.json"
    java = ["java", *QUICK_JVM.split(), "-cp", f"{folder}/*:{Path(pyspark.__file__).parent}/jars/*"]
    java += ["--add-opens", "java.base/java.lang=ALL-UNNAMED"]  # for WebHDFS
    manager = ["org.apache.hadoop.test.MiniDFSClusterManager", "-format", "-writeConfig", ready]
    listening = ["-nnport", str(ports[0]), "-httpport", str(ports[1])]
    with subprocess.Popen([*java, *manager, *listening], cwd=folder) as cluster:
        while cluster.poll() is None and not ready.exists():
            time.sleep(0.5)
        assert ready.exists()
        yield ports
        cluster.kill()


@pytest.mark.exhaustive
@pytest.mark.lengthy
def test_a_run_and_its_batches_on_hdfs(hdfs, tmp_path):
    name_node = f"hdfs://localhost:{hdfs[0]}"
    setting = f"<property><name>fs.defaultFS</name><value>{name_node}</value></property>"
    written = {
        "core-site.xml": f"<configuration>{setting}</configuration>",
        "web_client.py": CLIENT.format(port=hdfs[1]),
        "web_client-1.dist-info/METADATA": "Name: web_client",
        "web_client-1.dist-info/entry_points.txt": "[fsspec.specs]\nhdfs = web_client.Hdfs",
        "job.py": JOB,
        "tiny.yaml": TINY_SETTINGS,
        "loans.csv": loans(600).to_csv(index=False),
    }
    for name, content in written.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    options = {"spark.jars.packages": delta_package(), "spark.hadoop.fs.defaultFS": name_node}
    defaults = spark_defaults(tmp_path / "conf", options)
    places = {"PYTHONPATH": tmp_path, "HADOOP_CONF_DIR": tmp_path, "SPARK_CONF_DIR": defaults}
    said = succeed(BIN / "spark-submit", "job.py", cwd=tmp_path, **places)
    assert "Rows: 600" in said
    assert (tmp_path / "picks/_delta_log").is_dir()  # though Spark's own default is HDFS
