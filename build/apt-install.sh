#!/usr/bin/env bash
# Installs the packages under /in/debs, offline: apt-install.sh [FOLDER]
#
# With FOLDER, the paths that this changes are copied to FOLDER/files and those that it deletes are
# listed in FOLDER/deleted. The layer of an install differs between Docker's two stores; a copy of
# its files does not.
set -euo pipefail
shopt -s nullglob
layer=${1:-}

paths() {
  find / -xdev \( -path /in -o -path /imgbuild -o -path /tmp -o -path /run -o -path /proc -o -path /sys \
    -o -path /dev -o -path /var/log -o -path /var/cache/apt -o -path /var/cache/ldconfig \
    -o -path /var/lib/apt/lists -o -path /etc/hosts -o -path /etc/resolv.conf -o -path /etc/hostname \) \
    -prune -o -mindepth 1 "$@" -printf '%P\0' | LC_ALL=C sort -z
}

paths >/tmp/before
touch /tmp/started
sleep 0.05 # File times move in ticks.
DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends -oDpkg::Use-Pty=0 \
  -oDpkg::Options::=--force-unsafe-io -oDpkg::Options::=--force-confold \
  -oDir::Etc::SourceList=/dev/null -oDir::Etc::SourceParts=- install /in/debs/*/*.deb

if [[ $layer ]]; then
  paths >/tmp/after
  paths -cnewer /tmp/started >/tmp/changed
  mkdir -p "$layer/files"
  LC_ALL=C comm -z -23 /tmp/before /tmp/after | sed -z 's|^|/|' >"$layer/deleted"
  # Each path comes with the folders above it, so that they keep their modes.
  sed -z -n ':up; p; s|/[^/]*$||; t up' /tmp/changed | LC_ALL=C sort -zu |
    tar --create --directory / --no-recursion --null --files-from - |
    tar --extract --preserve-permissions --numeric-owner --directory "$layer/files"
fi
rm -f /tmp/{before,after,started,changed}
