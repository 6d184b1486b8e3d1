#!/usr/bin/env bash
# Runs a release's commands, and notes what they install outside $OUT: misplaced.sh COMMAND...
#
# A Makefile may honour DESTDIR for only some of its files. composition.awk looks for the others in
# the image. Caches and build folders do not count, so only the usual places of an install are read.
set -euo pipefail
shopt -s nullglob
began=$(mktemp)
sleep 0.05 # File times move in ticks, so wait until a new file's time must be later.
"$@"

declare -A places=()
for place in /{bin,sbin,lib*,etc,opt,srv,usr,var/lib} "$OUT"/*; do
  place=${place#"$OUT"}
  if [[ -d $place && $place != @(/deps|/dev|/proc|/run|/src|/sys|/tmp|/var|"$OUT") ]]; then places[$place]=1; fi
done
mkdir -p /notes
# `install -p` and CMake keep a file's own time, but not that of its last change of status. A link
# that works here, as one to a stub of the driver does, is taken to serve the build.
find "${!places[@]}" -xdev \( -name '.*' -o -name __pycache__ -o -path "${CARGO_HOME:-}" \) -prune \
  -o \( -type f -o -xtype l -o -lname "$OUT/*" \) -cnewer "$began" \
  -printf 'misplaced\0%p\0\0' >/notes/misplaced
