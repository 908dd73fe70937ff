"""Milliseconds to answer one row, here and in another checkout, taking turns on the same model.

    python benchmarks/one_row.py RUN ROWS.csv OTHER_CHECKOUT

The other checkout must be able to open the run, so train it with the older of the two.
"""

import statistics
import subprocess
import sys
from pathlib import Path

TIMED = """
import sys, time
sys.path.insert(0, sys.argv[1])
import pandas, personas
run, rows = personas.load(sys.argv[2]), pandas.read_csv(sys.argv[3], nrows=101)
run.predict(rows[:1])
start = time.process_time()
for at in range(1, 101):
    run.predict(rows[at : at + 1])
print(10 * (time.process_time() - start))
"""

if __name__ == "__main__":
    run, rows, other = sys.argv[1:]
    libraries = Path(__file__).parents[1] / "lib", Path(other, "lib")
    turns = [
        [
            float(subprocess.check_output([sys.executable, "-c", TIMED, each, run, rows]))
            for each in libraries
        ]
        for _ in range(3)
    ]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    print(f"{ours:.1f} ms of processor time a row, against {theirs:.1f}: {ours / theirs:.2f}")
