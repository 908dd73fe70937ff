"""Queries a second of the FAISS index, against scikit-learn's ball tree on one thread each.

python benchmarks/neighbours.py [--device cuda] [--rows 1870000] [--width 8]

The vectors are synthetic and normal. It needs neither Spark nor Java.
"""

import argparse
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
from sklearn.neighbors import BallTree

from personas.config import IndexSettings
from personas.selection.neighbours import NeighbourIndex, build_index

K = 128
QUERIES = 20_000
TREE_QUERIES = 500


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--rows", type=int, default=1_870_000)
    parser.add_argument("--width", type=int, default=8)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    vectors, probes, queries = (
        rng.standard_normal((rows, arguments.width), np.float32)
        for rows in (arguments.rows, 300, QUERIES)
    )

    (built, facts), building = timed(
        build_index, vectors, probes, K, IndexSettings(), arguments.device
    )
    faiss.omp_set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "index")).write_bytes(built.to_bytes())
        found, seconds = timed(NeighbourIndex.open(str(path), arguments.device).search, queries, K)
    (_, truth), tree_seconds = timed(BallTree(vectors).query, queries[:TREE_QUERIES], K)

    recall = np.mean([np.isin(*pair).mean() for pair in zip(truth, found.positions, strict=False)])
    ours, tree = QUERIES / seconds, TREE_QUERIES / tree_seconds
    print(f"{facts['kind']}, built on {facts['device']} in {building:.0f} s; recall {recall:.3f}")
    print(f"{ours:,.0f} queries a second; the ball tree {tree:,.0f}; ratio {ours / tree:.0f}")


if __name__ == "__main__":
    main()
