# A base with SGLang's published wheel, and none of its requirements.
FROM localhost/imgbuild-debian:12
RUN apt-get update && apt-get install --yes --no-install-recommends python3
RUN --mount=target=/wheel python3 -m zipfile -e /wheel/*.whl /usr/local/lib/python3.11/dist-packages
