# The tests' base, in the shape of nvidia/cuda's devel image. Python, git and ccache are added so
# that few tests have to install anything, and uv for the wheel in support/index.py.
FROM localhost/imgbuild-debian:12

# Tests copy it from engine to engine, so it has no link-time optimiser and no sanitisers.
RUN apt-get -qq update && apt-get -qq install --no-install-recommends \
    -oDpkg::Options::=--force-unsafe-io ccache g++ git make python3-pip >/dev/null \
    && rm -r /var/lib/apt/lists /usr/bin/*lto-dump* /usr/lib/gcc/*/*/lto1 \
    /usr/lib/*/lib*san.so* /usr/lib/gcc/*/*/lib*san.* \
    && find /var/cache/apt -type f ! -name 'libexpat1_*' -delete # One that an upgrade needs stays.

COPY --from=toolkit / /usr/local/cuda-13.0
RUN --network=none ln -s lib /usr/local/cuda-13.0/lib64 \
    && update-alternatives --install /usr/local/cuda cuda /usr/local/cuda-13.0 130 \
    && echo /usr/local/cuda/lib64 >/etc/ld.so.conf.d/000_cuda.conf && ldconfig

RUN --network=none --mount=source=age.sh,target=/age.sh bash /age.sh

COPY --from=uv uv /usr/libexec/uv
COPY --chmod=755 entrypoint.sh /opt/nvidia/nvidia_entrypoint.sh
ENV PATH=/usr/local/cuda/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/usr/local/cuda/lib64 \
    LIBRARY_PATH=/usr/local/cuda/lib64/stubs \
    CUDA_VERSION=13.0.3 NVIDIA_REQUIRE_CUDA=cuda>=13.0 \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
LABEL org.opencontainers.image.ref.name=debian org.opencontainers.image.version=12
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh"]
