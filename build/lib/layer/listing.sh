#!/usr/bin/env bash
# Lists a layer for composition.awk, each folder before its entries: listing.sh FOLDER [--no-hashes]
#
#   PATH  TYPE  MODE  OWNER  TARGET  SHA256     TYPE is as in `find -type`
#   PATH  calls IMPORT                          before a script that pip or uv made for an entry point
#   PATH  lfs                                   after a Git LFS pointer
#
# Tabs separate the fields. A tab or a newline in a name is written as the byte 1 or 2.
set -euo pipefail
export LC_ALL=C
cd "$1"

entries() {
  find . -xdev -mindepth 1 "$@" -printf '/%P\0%y\0%m\0%U:%G\0%l\0' | tr '\t\n\0' '\1\2\n' | paste - - - - -
}

hashes() { find . -xdev -type f -print0 | xargs -0 --no-run-if-empty sha256sum | sed 's/^\\//' | cut -c -64; }

entry_points() {
  find . -xdev -path '*/bin/*' -type f -size -2 -print0 |
    xargs -0 --no-run-if-empty grep -lZ '^ *sys\.exit(.*())$' |
    xargs -0 --no-run-if-empty grep -HZ -m 1 -x 'from [^ ]* import [^ ]*' |
    sed -n 's|^\.\(/[^\t]*\)\x00|\1\tcalls\t|p'
}

lfs_pointers() {
  find . -xdev -type f -size -3 -print0 |
    xargs -0 --no-run-if-empty grep -lZz '^version https://git-lfs\.github\.com/spec/v1[[:space:]].*oid sha256:' |
    tr '\t\n\0' '\1\2\n' | sed 's|^\.||; s|$|\tlfs|'
}

{
  entry_points || true # grep fails if it finds none.
  entries ! -type f
  if [[ ${2:-} == --no-hashes ]]; then
    entries -type f
  else
    hashes | paste <(entries -type f) -
    lfs_pointers || true
  fi
} | sort
