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

settings=$(find "${layers[@]}" -path '/in/layers/*/etc/ld.so.conf*' -print -quit)
library=$(find "${layers[@]}" -name '*-packages' -prune -o -name 'lib*.so*' -print -quit)
[[ $settings || $library ]] || exit 0

for layer in "${layers[@]}"; do
  cp --archive --remove-destination "$layer/." /
done
/sbin/ldconfig --ignore-aux-cache
cached=$(/sbin/ldconfig --print-cache | sed -n 's/^\t.* => //p')

changed=$settings
while IFS= read -r entry; do
  path=$(realpath "${entry%/*}")/${entry##*/}
  if is_ours "$path" || is_ours "$(realpath "$path")"; then
    changed=yes
    if [[ -L $path ]]; then cp --archive --parents "$path" /out; fi
  fi
done <<<"$cached"
if [[ $changed ]]; then cp --archive --parents /etc/ld.so.cache /out; fi
