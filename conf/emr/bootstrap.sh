#!/usr/bin/env bash
# A bootstrap action for EMR 7. Its argument is the S3 folder with the wheel, jobs/ and the pins.
set -euo pipefail
sudo dnf install -qy python3.11 libgomp

# The root disk is small, so the files go on the instance's own storage.
sudo install -d -o "$(id -un)" /mnt/personas /mnt/personas/tmp
sudo ln -sfn /mnt/personas /opt/personas
export TMPDIR=/mnt/personas/tmp PIP_NO_CACHE_DIR=1 PIP_QUIET=1
aws s3 sync --quiet "$1" /opt/personas

python3.11 -m venv /opt/personas/environment
pip=/opt/personas/environment/bin/pip
$pip install --upgrade pip
# A model opens only under the versions that made it, so every cluster must get the same ones.
# EMR 7 has Spark 3.5, so where both files pin a library, the first counts.
pins=/opt/personas/constraints.txt
awk -F== '!seen[$1]++' /opt/personas/pinned-spark3.txt /opt/personas/pinned.txt >$pins
$pip install --constraint $pins torch --index-url https://download.pytorch.org/whl/cpu
$pip install --constraint $pins "$(ls /opt/personas/*.whl)[s3]"
$pip uninstall --yes pyspark py4j # Petastorm pulls them in, and EMR has its own
