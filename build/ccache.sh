#!/usr/bin/env bash
# Stands in for ccache, to give each object that nvcc compiles a seed of its own.
#
# nvcc names a unit's anonymous namespace after its first external definition, and if there is none,
# after its own process ID or else the seed. One seed for all would not do: those names are global,
# so two variants of one file would be merged when linked.
set -euo pipefail

if [[ ${1:-} == nvcc || ${1:-} == */nvcc ]]; then
  object='' previous=''
  for argument in "$@"; do
    if [[ $previous == -o ]]; then object=$argument; fi
    previous=$argument
  done
  if [[ $object && $* != *-frandom-seed* && $("$1" --help) == *--frandom-seed* ]]; then
    read -r seed _ < <(cksum <<<"$object")
    set -- "$1" "--frandom-seed=$seed" "${@:2}"
  fi
fi
exec "$REAL_CCACHE" "$@"
