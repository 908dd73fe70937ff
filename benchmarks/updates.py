"""What many small updates do to the interval, and what a large one does to the cost of predict.

    python benchmarks/updates.py WORK [--config demo]

The table is synthetic, and nothing in it drifts. The updates are made in memory, by the code behind
`personas update`.
"""

import argparse
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import personas
from personas.config import IndexSettings
from personas.monitoring.late_rows import LateRows
from personas.monitoring.screening import fault_in
from personas.monitoring.updating import updated
from personas.store import model_files

TRAINED_ROWS, TRIED_ROWS = 3_000, 10_000
SMALL_UPDATES, SMALL_ROWS, LARGE_ROWS = 100, 30, 200_000


def houses(rows, seed):
    rng = np.random.default_rng(seed)
    area, age = rng.lognormal(4.6, 0.35, rows), rng.integers(0, 90, rows)
    town, rooms = rng.choice(["north", "south", "old"], rows), rng.poisson(area / 30) + 1
    price = np.where(town == "old", 3 * area + age, 2 * area - age / 2) + 6 * rooms
    columns = {"area": area, "age": age, "town": town, "rooms": rooms}
    return pd.DataFrame(columns | {"price": price + rng.normal(0, area / 8)})


def late_rows(model, rows, each):
    keys = pd.util.hash_array(np.arange(len(rows))).view(np.int64)
    known = rows["price"].to_numpy(), np.ones(len(rows)), keys, np.arange(len(rows)) // each
    return LateRows(*model.inputs.read(rows), *known)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--config")
    arguments = parser.parse_args()
    run = arguments.work.resolve() / "houses"
    personas.run(houses(TRAINED_ROWS, 0), label="price", output=run, config=arguments.config)
    trained = model = model_files.load(model_files.manifest(f"{run}/models"))
    tried = houses(TRIED_ROWS, 1)
    encoded = trained.inputs.read(tried)

    def measured(model):
        chosen = model.select(*encoded)
        return {
            "width": (chosen["upper"] - chosen["lower"]).mean(),
            "coverage": tried["price"].between(chosen["lower"], chosen["upper"]).mean(),
            "mae": (chosen["estimate"] - tried["price"]).abs().mean(),
        }

    late, refused = late_rows(trained, houses(SMALL_UPDATES * SMALL_ROWS, 2), SMALL_ROWS), 0
    steps = [measured(trained)]
    for update in range(SMALL_UPDATES):
        refused += bool(fault_in(late[late.arrived == update], model))
        model = updated(trained, late[late.arrived <= update], np.empty(0), IndexSettings())
        steps.append(measured(model))
    print(f"{SMALL_UPDATES} updates of {SMALL_ROWS} rows, of which {refused} were refused")
    print(
        pd.DataFrame(steps)
        .agg([lambda each: each.iloc[0], "min", "max"])
        .set_axis(["start", "least", "most"])
    )

    late = late_rows(trained, houses(LARGE_ROWS, 3), LARGE_ROWS)
    large = updated(trained, late, np.empty(0), IndexSettings())
    print(f"One update of {LARGE_ROWS:,} rows:", pd.Series(measured(large)).round(3).to_dict())
    for rows in (tried[:1], tried):
        before, after = (
            min(
                timeit.repeat(
                    lambda m=each, r=rows: m.select(*m.inputs.read(r)), number=1, repeat=9
                )
            )
            for each in (trained, large)
        )
        print(f"predict of {len(rows):,} rows then costs {after / before:.2f} times as much")


if __name__ == "__main__":
    main()
