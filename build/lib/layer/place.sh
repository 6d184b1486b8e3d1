#!/usr/bin/env bash
# Copies the downloads under /in/files to their paths below ROOT: place.sh ROOT <LIST
#
# Each line of the list is SHA256 MODE PATH. With - for the hash, PATH is a folder of this system,
# which is made below ROOT too.
set -euo pipefail
root=$1

# Makes a folder and its parents below ROOT. Those that this system has keep their mode and owner,
# since the layer will be laid over it.
make_folder() {
  if [[ $1 && ! -d $root$1 ]]; then
    make_folder "${1%/*}"
    if [[ -e $1 && ! -d $1 ]]; then fail "$1 is a file in the base, so nothing can go into it"; fi
    mkdir "$root$1"
    if [[ $root && -d $1 ]]; then
      chown --reference="$1" "$root$1"
      chmod --reference="$1" "$root$1"
    fi
  fi
}

fail() {
  echo "error: $1" >&2
  exit 1
}

mkdir -p "$root/"
while IFS= read -r line; do
  read -r sha256 mode _ <<<"$line"
  path=${line#* * }
  if [[ $sha256 == - ]]; then
    make_folder "$(realpath "$path")"
  elif [[ -d $path ]]; then
    fail "$path is a folder. To put a file into it, end its path in 'files' with /"
  elif [[ $(stat --dereference "${path%/*}/" 2>&1) == *"Too many levels"* ]]; then
    fail "$path lies behind a loop of links" # On some, realpath would never end.
  else
    folder=$(realpath -m "${path%/*}/")
    make_folder "${folder%/}"
    install -m "$mode" "/in/files/$sha256/file" "$root$folder/${path##*/}"
    touch --date="@$SOURCE_DATE_EPOCH" "$root$folder/${path##*/}"
  fi
done
