# From the top of the repository:
#   docker build -f deploy/Dockerfile -t greenroom:cpu .
#   docker build -f deploy/Dockerfile -t greenroom:gpu --build-arg EXTRAS=s3,gs,gpu .
# The gpu extra brings CUDA as wheels, so the host needs only NVIDIA's driver and container toolkit.
ARG BASE=python:3.14-slim-bookworm
FROM $BASE

# KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=s3,gs
RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

RUN useradd --create-home --uid 1000 greenroom
USER 1000
WORKDIR /home/greenroom
# Volumes mounted on these folders take their owner. Without the file, Ray asks cloud metadata who hosts it.
RUN mkdir runs targets && echo '{}' >ray_bootstrap_config.yaml

# GKE mounts the driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
# A stopped job is killed after 3 s by default, which is too soon for its last checkpoint.
ENV PYTHONUNBUFFERED=1 RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_JOB_STOP_WAIT_TIME_S=60
CMD ["greenroom", "--help"]
