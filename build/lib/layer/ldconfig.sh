#!/usr/bin/env bash
# Puts into /out what ldconfig makes of the layers under /in/layers: its cache, and the soname links
# of their libraries. If they hold no library that the loader would look up, /out stays empty.
set -euo pipefail
shopt -s nullglob
mkdir -p /out
layers=(/in/layers/*)

is_in_a_layer() {
  local layer
  for layer in "${layers[@]}"; do
    if [[ -e $layer$1 || -L $layer$1 ]]; then return 0; fi
  done
  return 1
}

cached_libraries() { /sbin/ldconfig --print-cache 2>/dev/null | sed -n 's/^\t.* => //p'; }
cached_folders() { { cached_libraries || true; } | sed 's|/[^/]*$||' | sort -u; }

# A layer's own cache knows nothing of the other layers, so it is made again too.
settings=$(find "${layers[@]}" -regex '/in/layers/[0-9]*/etc/\(imgbuild/\)?ld\.so\.c.*' -print -quit)
library=$(find "${layers[@]}" -name '*-packages' -prune -o -name 'lib*.so*' -print -quit)
[[ $settings || $library ]] || exit 0

for layer in "${layers[@]}"; do
  cp --archive --remove-destination "$layer/." /
  if [[ -f $layer/etc/imgbuild/ld.so.cache ]]; then cp "$layer/etc/imgbuild/ld.so.cache" /etc; fi
done

# A folder that was only named on ldconfig's command line stays in the cache.
folders_before=$(cached_folders)
/sbin/ldconfig --ignore-aux-cache
mapfile -t unlisted < <(comm -23 <(echo "$folders_before") <(cached_folders) | grep .)
if ((${#unlisted[@]})); then /sbin/ldconfig --ignore-aux-cache "${unlisted[@]}"; fi
libraries=$(cached_libraries)

changed=$settings
while IFS= read -r entry; do
  path=$(realpath "${entry%/*}")/${entry##*/}
  if is_in_a_layer "$path" || is_in_a_layer "$(realpath "$path")"; then
    changed=yes
    if [[ -L $path ]]; then cp --archive --parents "$path" /out; fi
  fi
done <<<"$libraries"
if [[ $changed ]]; then cp --archive --parents /etc/ld.so.cache /out; fi
