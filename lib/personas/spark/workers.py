"""Spare Spark's Python workers a cost that they would pay for every task."""

import sys
from zipimport import zipimporter


def keep_zip_listings() -> None:
    """Stop a Python worker from reading pyspark's zip file again for every task.

    Each task starts by invalidating Python's import caches.

    Before Python 3.13, that reads pyspark's zip file again for each of its packages, which takes
    longer than most tasks on a small table. A zip file that is added later is still found.
    """
    for finder in list(sys.path_importer_cache.values()):
        if isinstance(finder, zipimporter):
            finder.invalidate_caches = lambda: None  # type: ignore[method-assign]
