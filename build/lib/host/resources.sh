#!/usr/bin/env bash
# Prints the cores, the free and total memory and the free disk that a build here would have.
set -euo pipefail
bytes() { echo $(($(sed -n "s/^$1: *\([0-9]*\) kB/\1/p" /proc/meminfo) * 1024)); }
cores=$(nproc) free=$(bytes MemAvailable) total=$(bytes MemTotal)

# apply_limit CGROUP LIMIT-FILE USAGE-FILE CACHE-FIELD. Lowers `free` and `total` to a cgroup's limit.
# Each cgroup above this one may set one. Its file cache would be given up, so that counts as free.
apply_limit() {
  local limit used cache
  limit=$(cat "$1/$2" 2>/dev/null) && [[ $limit != max ]] || return 0
  used=$(cat "$1/$3") cache=$(sed -n "s/^$4 //p" "$1/memory.stat")
  if ((limit - used + cache < free)); then free=$((limit - used + cache)); fi
  if ((limit < total)); then total=$limit; fi
}
while IFS=: read -r _ controller group; do
  while true; do
    case $controller in
      '') apply_limit "/sys/fs/cgroup$group" memory.max memory.current file ;;
      memory) apply_limit "/sys/fs/cgroup/memory$group" memory.limit_in_bytes memory.usage_in_bytes total_cache ;;
    esac
    [[ $group == /* ]] || break
    group=${group%/*}
  done
done </proc/self/cgroup

echo "$cores $free $total $(df --block-size=1 --output=avail / | tail -n 1)"
