# The baseline for a cold build: the demo, as one would write it by hand.
FROM localhost/imgbuild-debian:12 AS python
RUN apt-get -qq update && apt-get -qq install --no-install-recommends python3 python3-venv
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

FROM python AS wheel
RUN apt-get -qq install --no-install-recommends g++ ccache git
RUN pip install --quiet 'cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]==13.0.3' scikit-build-core cmake ninja
COPY remotes /remotes
COPY versions/patches/follow-the-arch.diff /
RUN git -c protocol.file.allow=always clone --quiet --recursive /remotes/saxpy /src \
    && git -C /src apply /follow-the-arch.diff && git clone --quiet --branch v1 /remotes/axpy /axpy
ENV CUDA_HOME=/opt/venv/lib/python3.11/site-packages/nvidia/cu13 TORCH_CUDA_ARCH_LIST=12.1a
RUN --mount=type=cache,target=/root/.cache/ccache \
    CUDACXX=$CUDA_HOME/bin/nvcc LIBRARY_PATH=$CUDA_HOME/lib CMAKE_CUDA_COMPILER_LAUNCHER=ccache \
    CMAKE_ARGS=-DFETCHCONTENT_SOURCE_DIR_AXPY=/axpy pip wheel --no-build-isolation --wheel-dir /wheels /src

FROM python
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install /wheels/*.whl
