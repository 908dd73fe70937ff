#!/usr/bin/env bash
# The GPU tests and benchmarks, which start neither Spark nor Java.
#
#   benchmarks/gpu.sh [TABLE.parquet LABEL]
#
# With a large table, it also trains on that in memory. Every part runs even if an earlier one
# fails, and a library that has no GPU build works on the CPU.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=lib${PYTHONPATH:+:$PYTHONPATH}

status=0
part() { "$@" || status=1; }

part nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
# Only the files that have such tests, since others import Spark or Delta.
part python -m pytest -n0 -m gpu $(grep -rl "mark.gpu" tests --include "test_*.py")
part python benchmarks/trainer.py --device cuda
part python benchmarks/neighbours.py --device auto
if (($#)); then part python benchmarks/large_in_memory.py "$@"; fi
exit $status
