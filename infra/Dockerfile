# One image for Ray's nodes, the tracking server and the dashboard. From the repository's root:
#   docker build -f infra/Dockerfile -t fewseg:0.3.0 .
FROM python:3.11-slim-bookworm

# g++ for torch.compile, rsync for `ray up`, wget for KubeRay's probes. PyTorch's wheels bring CUDA.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY fewseg /source/fewseg
# For older cards or drivers: --build-arg PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cu126
ARG PIP_EXTRA_INDEX_URL
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres]' 'mlflow[auth]' \
    && rm -rf /source

# Ray and MLflow start here without fewseg, which otherwise tells them not to call out.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled: \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    MLFLOW_ENABLE_AI_GATEWAY=false \
    MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK=true \
    MLFLOW_UV_AUTO_DETECT=false \
    RAY_AUTH_MODE=token

# GKE mounts the driver's libraries and tools here, and tells the container nothing of them.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    PATH=$PATH:/usr/local/nvidia/bin

RUN useradd --create-home --uid 1000 fewseg
USER 1000
# `ray up` mounts its token under the HOME that the image states, and else under /root.
ENV HOME=/home/fewseg
WORKDIR /home/fewseg
# Unless this file is in its home, Ray's head asks the cloud metadata addresses which cloud it is on.
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir --mode 700 .fewseg .ray

CMD ["fewseg", "--help"]
