"""How `predict` grows with the columns, and the vote with the algorithms. The tables are synthetic.

python benchmarks/growth.py
"""

import timeit
import tracemalloc

import numpy as np
import pandas as pd

from personas import PersonaSelector
from personas.neighbours.rules import vote

RNG = np.random.default_rng(0)


def predicting(columns):
    features = pd.DataFrame(RNG.random((100, columns))).add_prefix("x")
    selector = PersonaSelector().fit(features, pd.DataFrame(RNG.random((100, 2))))
    return lambda: selector.predict(features)


def voting(algorithms):
    errors = RNG.random((200, 128, algorithms), np.float32)
    return lambda: vote(errors)


def cost(work):
    seconds = min(timeit.repeat(work, number=1, repeat=3))
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak / 1e6])


if __name__ == "__main__":
    print("| Work | Size | Seconds | Peak MB |")
    for prepare, size in (predicting, 500), (voting, 200):
        small, large = cost(prepare(size)), cost(prepare(10 * size))
        for name, figures in {size: small, 10 * size: large, "ratio": large / small}.items():
            print(f"| {prepare.__name__} | {name} | {figures[0]:.2f} | {figures[1]:.1f} |")
