#!/usr/bin/env bash
# Runs a command, and says how much time and disk it took: measure.sh COMMAND...
# All that runs on this machine counts, and all that writes to the engine's file system, the store too.
set -euo pipefail
root=$(docker info --format '{{.DockerRootDir}}')
[[ -d $root ]] || exec "$@" # The engine is on another machine.
used() { df --block-size=1M --output=used "$root" | tail -n 1; }
busy_seconds() { awk -v ticks="$(getconf CLK_TCK)" '$1 == "cpu" { print int(($2 + $3 + $4 + $7 + $8) / ticks) }' /proc/stat; }

busy_before=$(busy_seconds)
samples=$(mktemp)
used >"$samples"
while sleep 2; do used; done >>"$samples" &
trap 'kill $!; rm "$samples"' EXIT
status=0
"$@" || status=$?
used >>"$samples"
awk 'NR == 1 { first = $1 } $1 > most { most = $1 }
  END { printf "rehearse: the disk grew by up to %.1f GB\n", (most - first) * 2 ^ 20 / 1e9 }' "$samples" >&2
echo "rehearse: it took $SECONDS s, and $(($(busy_seconds) - busy_before)) s of CPU" >&2
exit "$status"
