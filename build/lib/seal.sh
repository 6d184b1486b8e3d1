#!/usr/bin/env bash
# Makes a folder (/out by default) into a layer that is the same bytes every time.
set -euo pipefail
out=${1:-/out}
mkdir -p "$out"
# Or the build cache would keep every object file. `imgbuild shell` keeps the user's edits.
[[ ${IMGBUILD_KEEP_SOURCES:-} ]] || rm -rf /src/* /deps

# A folder that the base has too must neither replace its link (/bin) nor change its mode (/tmp).
settle() {
  local folder path
  for folder in "$out$1"/*/; do
    folder=${folder%/} path=${folder#"$out"}
    [[ -d $folder && ! -L $folder && -d $path && $path != /opt/venv ]] || continue
    if [[ -L $path ]]; then
      mkdir -p "$out$(realpath "$path")"
      cp --archive "$folder/." "$out$(realpath "$path")"
      rm -r "$folder"
    else
      chown --reference="$path" "$folder"
      chmod --reference="$path" "$folder"
      if [[ $path != /*/*/*/* ]]; then settle "$path"; fi
    fi
  done
}
settle ''

# Docker's classic store may compare files by size and time alone, and then leaves a replaced file
# out of the layer that it saves or pushes. So each layer's time follows from its content.
cd "$out"
checksum=$({
  find . -type l -printf '%p %l\0' | LC_ALL=C sort -z
  find . -type f -print0 | LC_ALL=C sort -z | xargs -0 --no-run-if-empty cksum
} | cksum)
seconds=$((SOURCE_DATE_EPOCH + ${checksum%% *} % 2 ** 28))
find . -exec touch --no-dereference --date="@$seconds" {} +
