#!/usr/bin/env bash
# Unpacks the trees mounted at /in/src/NAME and /in/deps/NAME to /src/NAME and /deps/NAME, and puts
# in place what else the stage is given: other sources, downloads and Rust.
set -euo pipefail
shopt -s nullglob

# vLLM's trees have a gigabyte together, so they are unpacked side by side.
processes=()
for archive in /in/{src,deps}/*/*.tar; do
  folder=${archive%/*}
  mkdir -p "${folder#/in}"
  tar --extract --no-same-owner --file "$archive" --directory "${folder#/in}" &
  processes+=("$!")
done
for process in "${processes[@]}"; do wait "$process"; done

scripts=$(dirname "$0")
if [[ -d /in/needs ]]; then
  cp --archive --remove-destination /in/needs/. /
  /sbin/ldconfig
fi
if [[ -f /in/places ]]; then bash "$scripts/place.sh" "" </in/places; fi
if [[ -f /in/cargo.toml ]]; then bash "$scripts/rust.sh"; fi
if [[ -d /in/predicted ]]; then bash "$scripts/predictions.sh" watch; fi
