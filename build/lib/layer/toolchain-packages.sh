#!/usr/bin/env bash
# Installs the apt packages that only builds get, and lists the links and folders that they add.
# The image will lack those, so settle.sh must not fit a layer to them.
set -euo pipefail

links_and_folders() { find / -xdev \( -type l -o -type d \) -print0 | LC_ALL=C sort -z; }

before=$(mktemp)
mkdir -p /var/lib/imgbuild
links_and_folders >"$before"
bash "$(dirname "$0")/apt-install.sh"
links_and_folders | LC_ALL=C comm -z -13 "$before" - >/var/lib/imgbuild/toolchain-only
rm "$before"
