#!/usr/bin/env bash
# Reads an image that has no Python, for the gates that imgbuild then judges from outside.
#
# Standard input and output are fields that each end in a null byte. For each path or name:
#   binaries   the path, and then `missing`, or the size and content of a file that may hold code
#   hashes     the path, and its SHA-256 with x or - for whether it is executable, or `missing`
#   links      the path, and what `ldd -r` prints
#   sonames    after a second field, our file: another that the loader takes for that name, if any
set -euo pipefail
PATH=/usr/bin:/bin:$PATH
export LC_ALL=C

binaries() {
  local start=''
  if [[ ! -f $1 ]]; then
    printf '%s\0missing\0' "$1"
    return
  fi
  IFS= read -r -d '' -n 4 start <"$1" || true
  case $start in
    $'\x7fELF' | $'\x50\xed\x55\xba' | '!<ar')
      printf '%s\0%s\0' "$1" "$(stat -L -c %s "$1")"
      cat "$1"
      ;;
  esac
}

hashes() {
  local hash=missing
  if [[ -f $1 ]]; then hash=$(sha256sum <"$1" | head -c 64)$(stat -L -c %A "$1" | cut -c 4); fi
  printf '%s\0%s\0' "$1" "$hash"
}

links() {
  printf '%s\0%s\0' "$1" "$(ldd -r "$1" 2>&1 || echo "ldd: status $?")"
}

sonames() {
  local ours taken
  IFS= read -r -d '' ours
  taken=$(LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=$1 /bin/sh 2>&1 </dev/null)
  if [[ $taken =~ [[:space:]]"$1 => "(/[^[:space:]]*) ]]; then
    taken=${BASH_REMATCH[1]}
    if [[ $(sha256sum <"$taken") != "$(sha256sum <"$ours")" ]]; then
      printf '%s\0%s\0' "$ours" "$taken"
    fi
  fi
}

while IFS= read -r -d '' field; do "$1" "$field"; done
