"""Tell a write that fails from rows that cannot be computed: Spark reports both as one job."""

from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame

from personas.errors import OutputError

SPARK_ERRORS = (PySparkException, Py4JJavaError)


def cause_of(error: Exception) -> str:
    return " ".join(str(error).splitlines()[:2])[:400]


@contextmanager
def of(frame: DataFrame, location: str) -> Iterator[None]:
    try:
        yield
    except SPARK_ERRORS as error:
        frame.write.save(format="noop", mode="overwrite")  # raises if the rows are to blame
        raise OutputError(f"cannot write {location}: {cause_of(error)}") from error
