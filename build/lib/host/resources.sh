#!/usr/bin/env bash
# Prints the cores, the free and total memory and the free disk that a build here would have.
set -euo pipefail
bytes() { echo $(($(sed -n "s/^$1: *\([0-9]*\) kB/\1/p" /proc/meminfo) * 1024)); }
cores=$(nproc) free=$(bytes MemAvailable) total=$(bytes MemTotal)

# Each cgroup above this one may set a limit. Its file cache would be given up, so that is free.
limit() {
  local most used cache
  most=$(cat "$1/$2" 2>/dev/null) && [[ $most != max ]] || return 0
  used=$(cat "$1/$3") cache=$(sed -n "s/^$4 //p" "$1/memory.stat")
  if ((most - used + cache < free)); then free=$((most - used + cache)); fi
  if ((most < total)); then total=$most; fi
}
while IFS=: read -r _ controller group; do
  while true; do
    case $controller in
      '') limit "/sys/fs/cgroup$group" memory.max memory.current file ;;
      memory) limit "/sys/fs/cgroup/memory$group" memory.limit_in_bytes memory.usage_in_bytes total_cache ;;
    esac
    [[ $group == /* ]] || break
    group=${group%/*}
  done
done </proc/self/cgroup

echo "$cores $free $total $(df --block-size=1 --output=avail / | tail -n 1)"
