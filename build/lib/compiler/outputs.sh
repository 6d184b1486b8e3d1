#!/usr/bin/env bash
# Lists what a build left in /out, and checks that the expected files are among them.
#
#   outputs.sh NAME                                   lists the files
#   outputs.sh --check NOTES NAME [END-OF-PATH]...    checks such a list, in a later stage
#
# NOTES/expected may name more files, which the build itself has promised.
set -euo pipefail

check() {
  local notes=$1 name=$2 expected=("${@:3}") missing=() paths path pattern
  mapfile -t paths <"$notes/listing"
  if [[ -f $notes/expected ]]; then mapfile -t -O ${#expected[@]} expected <"$notes/expected"; fi
  for pattern in "${expected[@]}"; do
    for path in "${paths[@]}"; do
      # shellcheck disable=SC2053 # It is a pattern.
      if [[ $path == */${pattern#/} ]]; then continue 2; fi
    done
    missing+=("$pattern")
  done
  if ((${#missing[@]})); then
    echo "error: the build of $name succeeds but does not produce ${missing[*]}" >&2
    return 1
  fi
}

if [[ $1 == --check ]]; then
  check "${@:2}"
  exit
fi
mkdir -p /out/etc/imgbuild/built /notes/outputs
find /out -printf '/%P\n' | LC_ALL=C sort >/notes/outputs/listing
find /out -type f ! -name '*.pyc' ! -path '/out/etc/imgbuild/*' -printf '/%P\n' |
  LC_ALL=C sort >"/out/etc/imgbuild/built/$1"
