#!/usr/bin/env bash
# Puts into /out what ldconfig makes of the layers under /in/layers: its cache, and the soname links
# of their libraries. If they hold no library that the loader would look up, /out stays empty.
set -euo pipefail
shopt -s nullglob
mkdir -p /out
layers=(/in/layers/*)

is_ours() {
  local layer
  for layer in "${layers[@]}"; do
    if [[ -e $layer$1 || -L $layer$1 ]]; then return 0; fi
  done
  return 1
}

libraries() { /sbin/ldconfig --print-cache 2>/dev/null | sed -n 's/^\t.* => //p'; }
folders() { { libraries || true; } | sed 's|/[^/]*$||' | sort -u; }

# A layer's own cache knows nothing of the other layers, so it is made again too.
settings=$(find "${layers[@]}" -regex '/in/layers/[0-9]*/etc/\(imgbuild/\)?ld\.so\.c.*' -print -quit)
library=$(find "${layers[@]}" -name '*-packages' -prune -o -name 'lib*.so*' -print -quit)
[[ $settings || $library ]] || exit 0

for layer in "${layers[@]}"; do
  cp --archive --remove-destination "$layer/." /
  if [[ -f $layer/etc/imgbuild/ld.so.cache ]]; then cp "$layer/etc/imgbuild/ld.so.cache" /etc; fi
done

# A folder that was only named on ldconfig's command line stays in the cache.
before=$(folders)
/sbin/ldconfig --ignore-aux-cache
mapfile -t unlisted < <(comm -23 <(echo "$before") <(folders) | grep .)
if ((${#unlisted[@]})); then /sbin/ldconfig --ignore-aux-cache "${unlisted[@]}"; fi
cached=$(libraries)

changed=$settings
while IFS= read -r entry; do
  path=$(realpath "${entry%/*}")/${entry##*/}
  if is_ours "$path" || is_ours "$(realpath "$path")"; then
    changed=yes
    if [[ -L $path ]]; then cp --archive --parents "$path" /out; fi
  fi
done <<<"$cached"
if [[ $changed ]]; then cp --archive --parents /etc/ld.so.cache /out; fi
