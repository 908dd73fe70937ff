"""Milliseconds to route one prompt, against the sentence encoder alone on the same prompts.

    python benchmarks/one_prompt.py RUN TABLE

The run was trained on the table with `--text prompt` and routers.py's `ENCODER`.
"""

import sys
import time

import pandas as pd

import personas
from personas.features.sentences import SentenceEncoder
from routers import ENCODER

PROMPTS = 200


def seconds(work, given):
    start = time.process_time()
    work(given)
    return time.process_time() - start


if __name__ == "__main__":
    run, encoder = personas.load(sys.argv[1]), SentenceEncoder.find(ENCODER)
    prompts = pd.read_parquet(sys.argv[2])["prompt"].sample(PROMPTS, random_state=0)
    run.predict({"prompt": "Load the model first."})
    turns = [
        (seconds(run.predict, {"prompt": each}), seconds(encoder.embed, [each])) for each in prompts
    ]
    routing, embedding = 1000 * pd.DataFrame(turns).mean()
    print(f"{routing:.1f} ms a prompt, against {embedding:.1f}: {routing / embedding:.2f}")
