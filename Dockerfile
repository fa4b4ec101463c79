FROM python:3.14-slim-trixie

# Numba's OpenMP layer needs libgomp1. On CUDA, Triton compiles its kernel launchers with a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libgomp1 \
    && rm -rf /var/lib/apt/lists/*

# On Linux, torch includes its CUDA libraries, so one image serves the CPU and the GPU.
RUN --mount=type=bind,target=/source,readwrite \
    --mount=type=cache,target=/root/.cache/pip \
    cd /source && pip install --only-binary :all: --constraint requirements.lock '.[formats]'

RUN useradd --uid 10001 --create-home pointproof \
    && install -d -o pointproof /var/lib/pointproof /var/cache/pointproof
USER 10001
WORKDIR /home/pointproof

# The installed package is read-only to this user, so compiled kernels are cached elsewhere.
ENV POINTPROOF_HOME=/var/lib/pointproof \
    NUMBA_CACHE_DIR=/var/cache/pointproof \
    TRITON_CACHE_DIR=/var/cache/pointproof/triton

EXPOSE 8000
CMD ["pointproof", "serve", "--host", "0.0.0.0"]
