"""Wall time and peak memory by stage, and each speed target as a ratio. Use an idle machine.

    python benchmarks/speed.py LOANS.csv WORK [MEASUREMENT ...] [--config FILE] [--label COLUMN]

WORK gets the runs and speed.json. Finished measurements are kept, so an interrupted benchmark
carries on; start from an empty folder to compare like with like.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from personas.pool.built_in import REGRESSORS
from speed_tables import LIMITS, print_tables
from watch import watch

HERE = Path(__file__).parent
COSTLY_ROWS = 20_000


@dataclass(frozen=True)
class Bench:
    """Each public method is one measurement. Several use the run of `default`."""

    source: Path
    work: Path
    label: str
    config: tuple[str, ...]

    def copy(self):
        return self._reference("copy", self.source, self.work / "copy")

    def default(self):
        return self._run(self.source, "full", *self.config)

    def predict(self):
        return self._reference("predict", self.work / "full")

    def nightly(self):
        return self._select(self.source)

    def nightly_delta(self):
        return self._select(self.work / "copy")

    def tenth(self):
        with self.source.open("rb") as lines:
            rows = sum(1 for _ in lines) // 10
        return self._run(self._head(rows), "tenth", *self.config)

    def memory(self):
        return self._reference("memory", self.source, self.label)

    def ninth(self):
        pool = {
            "algorithms": list(REGRESSORS),
            "regressors.ninth.estimator": "sklearn.ensemble.HistGradientBoostingRegressor",
        }
        given = (part for key in pool for part in ("--set", f"pool.{key}={pool[key]}"))
        shutil.copytree(self.work / "full", self.work / "ninth", dirs_exist_ok=True)
        return self._run(self.source, "ninth", *self.config, *given)

    def limits(self):
        return {
            str(limit): self._run(self.source, f"limit-{limit}", "--time-limit", limit)
            for limit in LIMITS
        }

    def busy(self):
        """Run beside one endless loop for each core."""
        loop = [sys.executable, "-c", "while True: pass"]
        others = [subprocess.Popen(loop) for _ in range(os.cpu_count())]
        try:
            return self._run(self.source, "busy", *self.config)
        finally:
            for each in others:
                each.kill()

    def paper(self):
        return self._run(self.source, "full", *self.config, "--method", "paper")

    def route(self):
        return self._run(self.source, "full", *self.config, "--method", "route")

    def script(self):
        command = [sys.executable, HERE / "single_process.py", self.source, self.work / "full"]
        return {"parts": watch(command)}

    def costly(self):
        pool = ("--config", HERE / "costly_pool.yaml", "--set", "evaluate.rivals=false")
        self._run(self._head(COSTLY_ROWS), "costly", *pool, "--method", "route")
        return self._reference("select", self.work / "costly")

    def _run(self, source, name, *arguments):
        run = self.work / name
        shutil.rmtree(run / "models", ignore_errors=True)  # or the new model would meet the old
        given = ("--input", source, "--label", self.label, "--output", run, *arguments)
        parts = watch([sys.executable, "-m", "personas", "run", *given])
        stages = json.loads((run / "run.json").read_text())["stages"]
        latest = max((run / "metrics").glob("*.parquet"), key=os.path.getmtime)  # a one-file table
        metrics = pd.read_parquet(latest).set_index("selector").to_json(orient="index")
        return {"parts": parts, "stages": stages, "metrics": json.loads(metrics)}

    def _select(self, source):
        shutil.rmtree(output := self.work / "picks", ignore_errors=True)
        given = ("--run", self.work / "full", "--input", source, "--output", output)
        return {"parts": watch([sys.executable, "-m", "personas", "select", *given])}

    def _reference(self, *arguments):
        return {"parts": watch([sys.executable, HERE / "references.py", *arguments])}

    def _head(self, rows):
        with self.source.open("rb") as lines:
            (path := self.work / f"first-{rows}.csv").write_bytes(b"".join(islice(lines, rows + 1)))
        return path


def main():
    names = [name for name in vars(Bench) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("measurements", nargs="+", help=", ".join(names))
    parser.add_argument("--config", help="settings for the runs")
    parser.add_argument("--label", default="int_rate")
    arguments = parser.parse_args()
    config = ("--config", arguments.config) if arguments.config else ()
    bench = Bench(arguments.source.resolve(), arguments.work.resolve(), arguments.label, config)

    bench.work.mkdir(parents=True, exist_ok=True)
    file = bench.work / "speed.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for name in arguments.measurements:
        if name not in results:
            results[name] = getattr(bench, name)()
            file.write_text(json.dumps(results))
    print_tables(results)


if __name__ == "__main__":
    main()
