"""Queries a second of the FAISS index, against one core and against scikit-learn's ball tree.

python benchmarks/neighbours.py [--device cuda] [--rows 1870000] [--width 32]

The vectors are synthetic: normal in eight dimensions, and turned into a wider space, as an
embedding has fewer directions than columns. It needs neither Spark nor Java.
"""

import argparse
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
from sklearn.neighbors import BallTree

from personas.config import IndexSettings
from personas.neighbours.index import NeighbourIndex
from personas.neighbours.indexing import build_index

K, DIRECTIONS = 128, 8
QUERIES = 20_000
TREE_QUERIES = 200


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--rows", type=int, default=1_870_000)
    parser.add_argument("--width", type=int, default=32)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((arguments.width, DIRECTIONS)))[0].T
    vectors, probes, queries = (
        (rng.standard_normal((rows, DIRECTIONS)) @ turn).astype(np.float32)
        for rows in (arguments.rows, 300, QUERIES)
    )

    (built, facts), building = timed(
        build_index, vectors, probes, K, IndexSettings(), arguments.device
    )
    faiss.omp_set_num_threads(1)
    rates = {}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "index")).write_bytes(built.to_bytes())
        for device in dict.fromkeys(["cpu", facts["device"]]):
            (index := NeighbourIndex.open(str(path), device)).search(probes, K)
            found, seconds = timed(index.search, queries, K)
            rates[device] = QUERIES / seconds
    (_, truth), seconds = timed(BallTree(vectors).query, queries[:TREE_QUERIES], K)
    rates["ball tree"] = TREE_QUERIES / seconds

    recall = np.mean([np.isin(*pair).mean() for pair in zip(truth, found.positions, strict=False)])
    print(f"{facts['kind']}, built on {facts['device']} in {building:.0f} s; recall {recall:.3f}")
    for name, rate in rates.items():
        print(f"{name}: {rate:,.0f} queries a second, {rate / rates['cpu']:.3g} times one core")


if __name__ == "__main__":
    main()
