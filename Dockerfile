# The head and the workers of a Ray cluster both run this image. See docs/how-to/kubernetes.md.
FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY constraints.txt pyproject.toml setup.py README.md ./
COPY deployments deployments
# torch's default build includes CUDA. For a much smaller CPU-only image, name PyTorch's CPU index.
ARG PIP_EXTRA_INDEX_URL
# The `ls` fails the build if the CPU kernels did not compile, which pip alone would let pass.
RUN pip install --no-cache-dir --constraint constraints.txt --prefix /install . \
    && ls /install/lib/python3.11/site-packages/deployments/kernels/cpu/*.so

FROM python:3.11-slim-bookworm
# KubeRay starts Ray through bash, and its probes use wget. Triton compiles its launchers with gcc.
RUN apt-get update && apt-get install -y --no-install-recommends bash wget gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 rayloom \
    && install -d -o rayloom -g rayloom /models
# Rayloom is in no virtual environment, because KubeRay may use a login shell, which resets PATH.
COPY --from=build /install /usr/local
USER 1000
WORKDIR /home/rayloom
# With this file present, Ray's head does not ask cloud metadata addresses which cloud it is on.
RUN echo '{}' >ray_bootstrap_config.yaml
# GKE mounts the driver's libraries here, and does not add them to the linker's cache. Ray, torch and
# Triton all search this path. torch is built with CUDA 13.0, which needs driver 580 or newer.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# These are the variables that `rayloom serve` sets. deployments/launch/ray_settings.py lists them.
ENV HF_HOME=/models \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=deployments.proxy.middlewares \
    RAY_SERVE_USE_GRPC_BY_DEFAULT=1 \
    RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=2147483647 \
    no_grpc_proxy=0.0.0.0/0,::/0 \
    RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S=0.5 \
    RAY_SERVE_STOP_FAILED_ROLLING_UPDATES=0 \
    PYTHONWARNINGS="module:This API is deprecated,\
ignore:This API is deprecated::ray.runtime_context"
COPY --chown=1000:1000 serve_config.yaml ./
# A container must listen on every interface. The file's controller_options are deleted because the
# variables above do the same, and the file's values would win over a `docker run --env`.
RUN sed -i -e 's/127.0.0.1/0.0.0.0/' -e '/^# Serve.s HTTP proxy/,/^$/d' serve_config.yaml
EXPOSE 8000
# Unlike a bare `serve run`, this lets running requests finish on `docker stop`.
CMD ["rayloom", "serve"]
