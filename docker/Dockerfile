FROM python:3.11-slim

# PyTorch's CPU index spares several gigabytes of CUDA libraries. An empty value installs the CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu

WORKDIR /src
COPY requirements.txt ./
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install --no-deps -c requirements.txt ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch

COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY models models
COPY calibration_store calibration_store
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install -c requirements.txt .

RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data calibrant \
    && install -d -o calibrant -g calibrant /data /data/models
USER 10001
WORKDIR /data

# On this address the service starts only with a key, or with CALIBRANT_ALLOW_UNAUTHENTICATED.
ENV CALIBRANT_HOST=0.0.0.0 \
    CALIBRANT_PORT=8000 \
    CALIBRANT_MODELS=/data/models \
    CALIBRANT_STORE=sqlite:////data/calibrations.db
VOLUME /data
EXPOSE 8000

HEALTHCHECK --interval=5s --timeout=5s --start-period=180s \
    CMD ["python", "-c", "import os, urllib.request as web; web.build_opener(web.ProxyHandler({})).open(f'http://127.0.0.1:{os.environ[\"CALIBRANT_PORT\"]}/health/ready')"]
CMD ["calibrant", "serve"]
