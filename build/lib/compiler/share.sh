#!/usr/bin/env bash
# Compiles one worker's share of a source's CUDA files, and leaves the compiler cache's entries for
# them in /shared/entries. The other files become empty objects, so no image takes a file from here.
#
#   share.sh NAME COMMAND
#
# The first line of /in/share has this worker's number, and then the number of a worker for each of
# the slots that unknown units are hashed into. The others are: UNIT, WORKER, SECONDS, with tabs.
set -euo pipefail
name=$1 command=$2
state=${TMPDIR:-/tmp}/imgbuild-compilers
mkdir -p /shared/entries
if ! command -v ccache >/dev/null; then
  echo "imgbuild: warning: SLOWER: the compile of $name cannot be shared without ccache; add it to 'apt.build'"
  exit
fi

# A unit may print nothing for half an hour. This shows that its compiler is still using the CPU.
heartbeat() {
  local before='' now
  while sleep 2; do
    now=$(cat /proc/[0-9]*/stat 2>/dev/null | awk '$2 !~ /^\((bash|cat|awk|sleep)\)$/ { sum += $14 + $15 } END { print sum }') || true
    if [[ $now != "$before" ]]; then echo "imgbuild: working"; fi
    before=$now
  done
}
heartbeat &
trap 'kill $!; rm -rf /src/* /deps /out /notes /ccache.used' EXIT

# While these exist, compiler.sh queues this worker's units, and compile.sh runs the queue.
install -D -m 644 /in/share "$state/share"
mkdir "$state/queue"
bash "$(dirname "$0")/unpack.sh"
cd "/src/$name"
# The real compile reports any error, and one here may come only from the empty objects.
sh -c "$command" || true
if [[ -d /ccache.used ]]; then tar -cf "/shared/entries/$name.tar" -C /ccache.used .; fi
