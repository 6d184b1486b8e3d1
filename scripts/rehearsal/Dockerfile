# Stands in for nvidia/cuda's devel image. The context is what toolkit.sh lays out.
ARG DEBIAN=12
FROM localhost/imgbuild-debian:$DEBIAN
COPY . /
RUN --network=none ldconfig
ENV PATH=/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LIBRARY_PATH=/usr/local/cuda/lib64/stubs
ENTRYPOINT ["/bin/false"]
