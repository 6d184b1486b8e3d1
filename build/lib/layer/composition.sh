#!/usr/bin/env bash
# Checks the layers against one another and the base: composition.sh FOLDER OUT [ROOT]
#
# FOLDER has the `rules`, the listing of the `base`, and each layer's listings in layers/NUMBER.
# If the release lets one of its layers overwrite another's files, OUT lists them for the gates.
set -euo pipefail
here=$(dirname "$0")
inputs=$1
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

arguments=("part=rules" "$inputs/rules" "part=listing" "layer=0" "$inputs/base")
while IFS=$'\t' read -r _ number name _; do
  listing=$inputs/layers/$number/listings/$name
  if [[ ! -f $listing ]]; then # A builder's own template need not seal its layer.
    listing=$work/$number
    bash "$here/listing.sh" "$inputs/layers/$number/out" >"$listing"
  fi
  arguments+=("part=listing" "layer=$number" "$listing")
  if [[ -f $listing.paths ]]; then arguments+=("part=paths" "$listing.paths"); fi
done < <(grep '^layer' "$inputs/rules")
LC_ALL=C awk -v root="${3:-}" -v overwritten="$work/overwritten" -f "$here/composition.awk" "${arguments[@]}"
if [[ -f $work/overwritten ]]; then install -D -m 644 "$work/overwritten" "$2/etc/imgbuild/overwritten"; fi
