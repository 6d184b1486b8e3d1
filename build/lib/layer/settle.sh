#!/usr/bin/env bash
# Fits a layer to the system below it: settle.sh FOLDER [ROOT]
#
# A layer's folder replaces a link of the same path, and sets the mode of a folder. So what lies
# behind a link is moved to its real place, and each shared folder gets the system's mode and owner.
# Every move is printed, for composition.awk to check against the finished image.
set -euo pipefail
shopt -s nullglob dotglob
out=$1 root=${2:-}

# The links and folders that only this stage has. See toolchain-packages.sh.
declare -A not_in_image=()
if [[ -f $root/var/lib/imgbuild/toolchain-only ]]; then
  while IFS= read -rd '' path; do not_in_image[$path]=1; done <"$root/var/lib/imgbuild/toolchain-only"
fi

fail() {
  echo "error: $1" >&2
  exit 1
}

# Sets `real` to the folder that a path leads to in the image. `realpath` would also follow the
# toolchain's links.
resolve() {
  local rest=$1/ name links=0
  real=
  while [[ $rest ]]; do
    name=${rest%%/*} rest=${rest#*/}
    if [[ $name == .. ]]; then
      real=${real%/*}
    elif [[ ! $name || $name == . ]]; then
      continue
    elif [[ ${not_in_image[$real/$name]:-} ]]; then
      return 1
    elif [[ -L $root$real/$name ]]; then
      ((++links <= 40)) || return 1
      rest=$(readlink "$root$real/$name")/$rest
      if [[ $rest == /* ]]; then real=; fi
    else
      real+=/$name
      [[ -d $root$real ]] || return 1
    fi
  done
}

is_folder() { [[ -d $1 && ! -L $1 ]]; }

is_same_file() {
  [[ $(stat --format=%f "$1") == "$(stat --format=%f "$2")" ]] || return 1
  if [[ -L $1 ]]; then [[ $(readlink "$1") == "$(readlink "$2")" ]]; else cmp -s "$1" "$2"; fi
}

# Moves the entries of a folder into the layer's folder at a path.
merge() {
  local entry path
  for entry in "$1"/*; do
    path=$2/${entry##*/}
    if [[ ! -e $out$path && ! -L $out$path ]]; then
      mv "$entry" "$out$path"
    elif is_folder "$entry" && is_folder "$out$path"; then
      merge "$entry" "$path"
    elif ! is_same_file "$entry" "$out$path"; then
      fail "$path is installed twice, with a difference: two of the paths lead there through links"
    fi
  done
}

move_to_real_place() {
  local moving
  moving=$(mktemp -d "$out.XXXXXX")
  mkdir -p "$moving/root$2"
  mv --no-target-directory "$out$1" "$moving/root$2"
  merge "$moving/root" ''
  rm -rf "$moving"
  printf 'via\0%s\0%s\0' "$1" "$2"
}

# Moves each folder of the layer that is a link in the system to where the link leads. A link that
# leads to no folder stays in the way, and composition.awk refuses the layer.
follow_links() {
  local folder path real
  for folder in "$out$1"/*/; do
    folder=${folder%/} path=${folder#"$out"}
    if ! is_folder "$folder" || ! resolve "$path"; then continue; fi
    if [[ $real != "$path" ]]; then move_to_real_place "$path" "$real"; fi
    follow_links "$real"
  done
}

collect_shared_folders() {
  local folder path
  for folder in "$out$1"/*/; do
    folder=${folder%/} path=${folder#"$out"}
    if is_folder "$folder" && is_folder "$root$path" && [[ ! ${not_in_image[$path]:-} ]]; then
      shared+=("$path")
      collect_shared_folders "$path"
    fi
  done
}

owners_and_modes() { printf '%s\0' "${shared[@]/#/$1}" | xargs -0 stat --format='%u:%g %a'; }

follow_links ''
shared=()
collect_shared_folders ''
((${#shared[@]})) || exit 0
mapfile -t in_layer <<<"$(owners_and_modes "$out")"
mapfile -t in_system <<<"$(owners_and_modes "$root")"
for index in "${!shared[@]}"; do
  if [[ ${in_layer[index]} != "${in_system[index]}" ]]; then
    chown --reference="$root${shared[index]}" "$out${shared[index]}"
    chmod --reference="$root${shared[index]}" "$out${shared[index]}"
  fi
done
