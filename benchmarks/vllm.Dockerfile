# The baseline: vLLM built as one would by hand, with care. Pins are fetched shallowly, all that
# does not change has its own cached stage, and plain ccache has a cache mount of its own.
#
# It leaves out LMCache, b12x, the run-time packages and bytecode, which only makes it faster.
ARG BASE
FROM $BASE AS tools
RUN apt-get -qq update && apt-get -qq install --no-install-recommends \
    build-essential ccache git patch pkg-config python3-dev python3-venv libdw-dev libibverbs-dev libnuma-dev
ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
COPY requirements.txt /
RUN python3 -m venv /opt/venv && pip install --quiet uv && uv pip install --no-cache --no-deps --compile-bytecode -r /requirements.txt
COPY toolkit.sh /
RUN bash /toolkit.sh 13.0 /opt/venv/lib/python*/site-packages && cp -a /out/* / && rm -r /out && ldconfig
ENV PATH=/usr/local/cuda/bin:$PATH LIBRARY_PATH=/usr/local/cuda/lib64/stubs

FROM tools AS wheel
COPY deps /deps
ARG REPO PIN
RUN git init --quiet /src/vllm && cd /src/vllm && git fetch --quiet --depth=1 "$REPO" "$PIN" && git checkout --quiet FETCH_HEAD
WORKDIR /src/vllm
COPY patches.diff /
RUN git apply /patches.diff
# vLLM's setup.py finds ccache by itself.
RUN --mount=type=cache,id=baseline-ccache,target=/ccache --mount=source=env,target=/env \
    set -a && . /env && CCACHE_DIR=/ccache pip wheel --no-build-isolation --no-deps --wheel-dir /wheels .

FROM tools
RUN --mount=from=wheel,source=/wheels,target=/wheels uv pip install --no-cache --no-deps /wheels/*.whl
