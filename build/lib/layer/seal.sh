#!/usr/bin/env bash
# Makes a folder (/out by default) into a layer that is the same bytes every time, and lists it in
# /made/listings for the check of all layers together.
set -euo pipefail
here=$(dirname "$0")
out=${1:-/out}
listing=/made/listings/${out##*/}
mkdir -p "$out" /made/listings

{
  if [[ -d $out/etc/imgbuild/built ]]; then bash "$here/build-paths.sh" "$out"; fi
  bash "$here/settle.sh" "$out"
} | tr '\t\n\0' '\1\2\n' | paste - - - | LC_ALL=C sort -u >"$listing.paths"
bash "$here/listing.sh" "$out" >"$listing"

# Remove the sources, or BuildKit would keep every object file. `imgbuild shell` keeps the user's edits.
[[ ${IMGBUILD_KEEP_SOURCES:-} ]] || rm -rf /src/* /deps

# Docker's classic store may compare files by size and time alone, and then leaves a replaced file
# out of the layer that it saves or pushes. So each layer's time follows from its content.
cd "$out"
checksum=$({
  find . -type l -printf '%p %l\0' | LC_ALL=C sort -z
  find . -type f -print0 | LC_ALL=C sort -z | xargs -0 --no-run-if-empty cksum
} | cksum)
seconds=$((SOURCE_DATE_EPOCH + ${checksum%% *} % 2 ** 28))
find . -exec touch --no-dereference --date="@$seconds" {} +

# BuildKit's key for a COPY ignores times, so it could reuse a cached layer with the same files and
# other times. The sticky bit makes the key differ: this folder's mode is in the key, but is not copied.
chmod +t .
