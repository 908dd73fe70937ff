"""Pairs a second through the Petastorm stream, against the same trainer fed from memory.

python benchmarks/trainer.py [--device cuda] [--batch-pairs N] [--steps 1200]

The pairs are synthetic. It needs neither Java, FAISS nor CatBoost.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from itertools import cycle

import numpy as np

from personas.config import PairSettings, Training
from personas.embedding.encoder import BINS
from personas.embedding.pair_rules import as_shard
from personas.embedding.trainer import batch_pairs, choose_device, train_encoder
from personas.selection.methods.paper import Paper
from personas.selection.methods.route import RouteByErrors
from personas.store.pair_stream import SHARD_VALUES, PairStream

SHARDS = 12
REPEATS = 3


def shard(columns, targets, seed):
    rng, pairs = np.random.default_rng(seed), SHARD_VALUES // (2 * (columns + targets + 2))
    left, right = rng.uniform(0, BINS, (2, pairs, columns + targets))
    return as_shard(left, right, rng.random(pairs) < 0.5)


def pairs_a_second(blocks, held_out, targets, settings, device):
    start = time.perf_counter()
    _, history = train_encoder(blocks, 0, held_out, targets, settings, device, seed=0)
    return history[-1].step * settings.batch_pairs / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--batch-pairs", type=int, help="by default, as for two million pairs")
    parser.add_argument("--steps", type=int, default=1_200)
    parser.add_argument("--columns", type=int, default=74)
    arguments = parser.parse_args()
    device = choose_device(arguments.device)

    print(f"| Network, on {device.type} | From memory | Streamed | Ratio |")
    for name, method, targets in ("paper", Paper, 0), ("route, on regrets", RouteByErrors, 1):
        usual = Training(**method.usual)
        size = arguments.batch_pairs or batch_pairs(usual, PairSettings().count, device)
        steps = dict.fromkeys(["min_steps", "patience"], arguments.steps)
        settings = usual.model_copy(update={"batch_pairs": size, **steps})
        shards = [shard(arguments.columns, targets, seed) for seed in range(SHARDS)]
        given = shards[0][:500], targets, settings, device
        with tempfile.TemporaryDirectory() as folder:
            stream = PairStream(folder, shards[0].shape[1:])
            for number, pairs in enumerate(shards):
                stream.write_shard(number, pairs)
            rates = []
            for _ in range(REPEATS):  # in turns, and by the median, which leaves out the warm-up
                with closing(stream.shards()) as blocks:
                    rates.append([pairs_a_second(fed, *given) for fed in (cycle(shards), blocks)])
        memory, streamed = map(statistics.median, zip(*rates, strict=True))
        print(f"| `{name}` | {memory:,.0f} | {streamed:,.0f} | {streamed / memory:.2f} |")


if __name__ == "__main__":
    main()
