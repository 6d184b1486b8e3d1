#!/usr/bin/env bash
# Makes /out into a layer that deletes paths of the base. It reads them from standard input, each
# ended by a null byte. In a layer, an empty file .wh.NAME is a whiteout, which deletes NAME.
#
# /notes gets what a RUN needs to do the same: the list, and the layer less its whiteouts.
set -euo pipefail
mkdir -p /out /notes/out/etc/imgbuild

# Each path is taken at its real folder, since a whiteout under a link would turn the link into a folder.
declare -A deleted=()
while IFS= read -rd '' path; do
  if [[ -e $path || -L $path ]]; then
    cd -P "${path%/*}/"
    deleted[${PWD%/}/${path##*/}]=1
  fi
done

is_in_deleted_folder() {
  local folder=$1
  while folder=${folder%/*} && [[ $folder ]]; do
    if [[ ${deleted[$folder]:-} ]]; then return 0; fi
  done
  return 1
}

for path in "${!deleted[@]}"; do
  is_in_deleted_folder "$path" || printf '%s\0' "$path"
done | LC_ALL=C sort -z >/notes/paths

# The folders above each whiteout keep the modes that they have in the base.
sed -z -n 's|^/||; :up; s|/[^/]*$||p; t up' /notes/paths | LC_ALL=C sort -zu |
  tar --create --numeric-owner --directory / --no-recursion --null --files-from - |
  tar --extract --numeric-owner --preserve-permissions --directory /out
while IFS= read -rd '' path; do
  : >"/out${path%/*}/.wh.${path##*/}"
done </notes/paths

tr '\0' '\n' </notes/paths >/notes/out/etc/imgbuild/deleted
bash "$(dirname "$0")/seal.sh" /notes/out
cp --archive /notes/out/. /out
