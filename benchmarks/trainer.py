"""Rows a second in training: on one core, and on the device from memory and through Petastorm.

python benchmarks/trainer.py [--device cuda] [--steps 800] [--columns 74]

The rows are synthetic, and their batches are drawn beforehand. The time includes each round's plan
and validation. It needs neither Spark nor Java.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from itertools import cycle, islice

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from personas.config import Training
from personas.embedding.encoder import BINS
from personas.embedding.losses import crps
from personas.embedding.mining import BATCH_ROWS, SHARD_BATCHES, EncoderSpec
from personas.embedding.neighbour_training import Rows, train_on_neighbours
from personas.embedding.trainer import Runtime, choose_device
from personas.store.pair_stream import PairStream

POPULATION, SAMPLE_ROWS = 250_000, 50_000
SPECS = [EncoderSpec([0]), EncoderSpec([0], sharpness=3.3)]  # two encoders, as `informed` has
CORE_STEPS = 160
REPEATS = 3


def synthetic(count, columns, seed):
    inputs = np.random.default_rng(seed).uniform(0, BINS, (count, columns))
    target, tag = np.sin(inputs[:, 0] / 5) + inputs[:, 1] / BINS, np.arange(count)
    return np.column_stack([inputs, target, np.ones(count), tag, tag]).astype(np.float32)


def rows_a_second(draw, sample, steps, device):
    rows = Rows(draw, POPULATION, sample, sample[:BATCH_ROWS], sample.shape[1] - 4, crps)
    settings = Training(layers=[128, 32], min_steps=steps, learning_rate=0.01)
    start = time.perf_counter()
    trained = train_on_neighbours(rows, SPECS, settings, Runtime(device, seed=0))
    done = sum(each.history[-1].step for each in trained)
    return done * BATCH_ROWS / (time.perf_counter() - start)


def measure(device, steps, columns):
    sample = synthetic(SAMPLE_ROWS, columns, 0)
    shards = [
        synthetic(SHARD_BATCHES * BATCH_ROWS, columns, seed).reshape(SHARD_BATCHES, BATCH_ROWS, -1)
        for seed in range(1, 7)
    ]

    def from_memory(plan):
        return islice(cycle(shards), len(plan) // SHARD_BATCHES)

    def streamed(plan):
        with closing(stream.shards()) as read:
            yield from islice(read, len(plan) // SHARD_BATCHES)

    with tempfile.TemporaryDirectory() as folder:
        stream = PairStream(folder, shards[0].shape[1:])
        for number, shard in enumerate(shards):
            stream.write_shard(number, shard)
        rates = [  # in turns, and by the median, which leaves out the warm-up
            [rows_a_second(draw, sample, steps, device) for draw in (from_memory, streamed)]
            for _ in range(REPEATS)
        ]
    memory, through = map(statistics.median, zip(*rates, strict=True))
    with threadpool_limits(1):
        core = rows_a_second(from_memory, sample, CORE_STEPS, torch.device("cpu"))
    print(
        f"Rows a second: one core {core:,.0f}; {device.type} from memory {memory:,.0f}, "
        f"streamed {through:,.0f}. Streamed is {through / core:.1f} times one core, "
        f"and {through / memory:.0%} of the speed from memory."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--steps", type=int, default=800, help="a multiple of 80")
    parser.add_argument("--columns", type=int, default=74)
    arguments = parser.parse_args()
    measure(choose_device(arguments.device), arguments.steps, arguments.columns)


if __name__ == "__main__":
    main()
