#!/usr/bin/env bash
# Runs a command, and says by how much the engine's file system grew at most: disk-peak.sh COMMAND...
# All that writes there counts, the store too.
set -euo pipefail
root=$(docker info --format '{{.DockerRootDir}}')
[[ -d $root ]] || exec "$@" # The engine is on another machine.
used() { df --block-size=1M --output=used "$root" | tail -n 1; }

samples=$(mktemp)
used >"$samples"
while sleep 2; do used; done >>"$samples" &
trap 'kill $!; rm "$samples"' EXIT
status=0
"$@" || status=$?
used >>"$samples"
awk 'NR == 1 { first = $1 } $1 > most { most = $1 }
  END { printf "rehearse: the disk grew by up to %.1f GiB\n", (most - first) / 1024 }' "$samples" >&2
exit "$status"
