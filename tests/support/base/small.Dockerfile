# Bases that are quick to send to another engine. They are cut out of the main one.
ARG BASE
FROM $BASE AS shell-files
RUN --network=none --mount=source=keep.sh,target=/keep.sh bash /keep.sh

FROM $BASE AS python-files
RUN --network=none --mount=source=keep.sh,target=/keep.sh \
    bash /keep.sh /usr/bin/python3 /usr/bin/python3.11 /usr/lib/python3.11 /etc/python3.11 /usr/libexec/uv

FROM scratch AS shell
COPY --from=shell-files /kept /
CMD ["bash"]

FROM scratch AS python
COPY --from=python-files /kept /
CMD ["bash"]
