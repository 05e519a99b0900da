# One image for the head and the workers. See docs/kubernetes.md.
FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY constraints.txt pyproject.toml setup.py README.md ./
COPY deployments deployments
# torch's default build includes CUDA. Name PyTorch's CPU index here for a much smaller CPU-only image.
ARG PIP_EXTRA_INDEX_URL
RUN pip install --no-cache-dir --constraint constraints.txt --prefix /install . \
    && ls /install/lib/python3.11/site-packages/deployments/kernels/cpu/*.so

FROM python:3.11-slim-bookworm
# KubeRay starts Ray through bash, and its probes use wget. Triton compiles its launchers with gcc.
RUN apt-get update && apt-get install -y --no-install-recommends bash wget gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 rayloom \
    && install -d -o rayloom -g rayloom /models
# Not a virtual environment, because a login shell would reset PATH.
COPY --from=build /install /usr/local
USER 1000
WORKDIR /home/rayloom
# With this file present, Ray's head does not ask cloud metadata addresses which cloud it is on.
RUN echo '{}' >ray_bootstrap_config.yaml
ENV HF_HOME=/models RAY_USAGE_STATS_ENABLED=0 RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=deployments.proxy.middlewares \
    RAY_SERVE_USE_GRPC_BY_DEFAULT=1 RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=2147483647
COPY --chown=1000:1000 serve_config.yaml ./
RUN sed -i 's/127.0.0.1/0.0.0.0/' serve_config.yaml
EXPOSE 8000
CMD ["serve", "run", "serve_config.yaml"]
