"""Give each place one name, and spell it as Python and Spark each need it.

Left alone, they disagree. On a cluster Spark takes a bare path to be on HDFS or DBFS, and Python
takes `dbfs:/x` and `hdfs:/x` for folders in its working directory.
"""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

from personas.errors import SettingsError

_CREDENTIALS = re.compile(r"\w+://([^/@:]*:(?!\d+/)[^@]*@|.*\?.*\w=)")
_DBFS_MOUNT, _VOLUMES = "/dbfs", "/Volumes/"


def absolute(location: str) -> str:
    """Return the name by which a location is compared, logged and stored."""
    location = re.sub(r"^file:/+", "/", location)
    if _CREDENTIALS.match(location):  # locations end up in logs and records
        raise SettingsError(
            "a location holds a password or a signature; give those through the environment"
        )
    if not re.match(r"\w{2,}:/", location):
        location = os.path.realpath(os.path.expanduser(location))
    if _on_databricks():
        location = re.sub(rf"^{_DBFS_MOUNT}/", "dbfs:/", location)
    location = re.sub(r"^dbfs:/+", "dbfs:/", location).replace(f"dbfs:{_VOLUMES}", _VOLUMES)
    if without_host := re.match(r"hdfs:(?:///|/(?!/))(.*)", location):
        location = f"{_name_node()}/{without_host[1]}"
    return location.rstrip("/") or "/"


def for_python(location: str) -> str:
    return re.sub(r"^dbfs:", _DBFS_MOUNT, location)


def for_spark(location: str) -> str:
    return f"file:{location}" if is_on_disk(location) else location


def for_spark_reader(location: str) -> str:
    """Escape a location for Spark, whose readers of plain files take every path for a glob."""
    return re.sub(r"([\[\]{}*?\\])", r"\\\1", for_spark(location))


def is_on_disk(location: str) -> bool:
    """Tell whether a location is on an ordinary disk.

    A Databricks volume has a bare path too, but behaves as the object store behind it.
    """
    return location.startswith("/") and not (_on_databricks() and location.startswith(_VOLUMES))


def contains(folder: str, location: str) -> bool:
    return f"{location}/".startswith(f"{folder}/")


def _on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def _name_node() -> str:
    """Read the name from Hadoop's own settings, since it is needed before Spark starts."""
    settings = Path(os.environ.get("HADOOP_CONF_DIR", "/etc/hadoop/conf"), "core-site.xml")
    query = "property[name='fs.defaultFS']/value"
    found = (ElementTree.parse(settings).findtext(query) or "") if settings.is_file() else ""
    if not found.strip().startswith("hdfs://"):
        raise SettingsError(f"{settings} names no HDFS; write the location as hdfs://HOST:PORT/...")
    return found.strip().rstrip("/")
