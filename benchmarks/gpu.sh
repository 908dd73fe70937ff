#!/usr/bin/env bash
# The GPU tests and both GPU benchmarks. They start neither Spark nor Java.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=lib${PYTHONPATH:+:$PYTHONPATH}

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
python -m pytest -n0 -m gpu tests/embedding tests/neighbours/test_index.py tests/pool/test_members.py
python benchmarks/trainer.py --device cuda
python benchmarks/neighbours.py --device cuda
