#!/usr/bin/env bash
# Checks that a build left what it should, and lists its files for the gates:
#
#   outputs.sh NAME [END-OF-PATH]...
set -euo pipefail
name=$1 missing=()
shift
mkdir -p /out/etc/imgbuild/built
for pattern; do
  [[ $(find /out -path "*/${pattern#/}" -print -quit) ]] || missing+=("$pattern")
done
if ((${#missing[@]})); then
  echo "error: the build of $name ended well, but made no ${missing[*]}" >&2
  exit 1
fi
find /out -type f ! -name '*.pyc' ! -path '/out/etc/imgbuild/*' -printf '/%P\n' |
  LC_ALL=C sort >"/out/etc/imgbuild/built/$name"
