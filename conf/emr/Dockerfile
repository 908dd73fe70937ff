# A custom image for EMR Serverless. A packed environment would lack Python itself, and libgomp.
# From the project's root: docker build --file conf/emr/Dockerfile --tag personas .
FROM --platform=linux/amd64 public.ecr.aws/emr-serverless/spark/emr-7.12.0:latest
USER root
RUN dnf install -qy python3.11 libgomp && python3.11 -m venv /opt/personas/environment
COPY setup.py pyproject.toml conf/pinned.txt conf/pinned-spark3.txt /opt/personas/project/
COPY lib /opt/personas/project/lib
# Serverless has no GPUs, and EMR brings its own Spark. That is 3.5, so its pins come first.
RUN export PATH=/opt/personas/environment/bin:$PATH PIP_NO_CACHE_DIR=1 PERSONAS_FAISS=cpu \
    && cd /opt/personas/project \
    && awk -F== '!seen[$1]++' pinned-spark3.txt pinned.txt >constraints.txt \
    && pip install --upgrade pip \
    && pip install --constraint constraints.txt torch --index-url https://download.pytorch.org/whl/cpu \
    && pip install --constraint constraints.txt '.[s3]' \
    && pip uninstall --yes pyspark py4j
USER hadoop:hadoop
