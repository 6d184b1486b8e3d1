#!/usr/bin/env bash
# Unpacks the trees mounted at /in/src/NAME and /in/deps/NAME to /src/NAME and /deps/NAME.
set -euo pipefail
shopt -s nullglob
for archive in /in/{src,deps}/*/*.tar; do
  folder=${archive%/*}
  mkdir -p "${folder#/in}"
  tar --extract --no-same-owner --file "$archive" --directory "${folder#/in}"
done
