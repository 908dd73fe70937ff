from functools import partial

import numpy as np

from personas import caps
from personas.config import IndexSettings
from personas.neighbours import indexing


def test_a_task_that_changes_its_rows_harms_no_other(spark, scratch):
    rows = np.zeros(3)

    def add_in_place(amount):
        return np.add(rows, amount, out=rows).sum()

    sums = scratch.parallel_map(add_in_place, range(6), is_isolated=True)
    assert sums == [0, 3, 6, 9, 12, 15]


def test_the_executors_build_the_index_that_the_driver_would(scratch, monkeypatch):
    monkeypatch.setattr(caps, "INDEXING_TASK_ROWS", 2_000)
    vectors = np.random.default_rng(0).normal(size=(4_000, 3)).astype(np.float32)
    build = partial(
        indexing.build_index, vectors, vectors[:50], 8, IndexSettings(exact_rows=0), "cpu"
    )
    alone, shared = build(map), build(scratch.parallel_map)
    assert (shared[0].to_bytes(), shared[1]) == (alone[0].to_bytes(), alone[1])
