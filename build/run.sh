#!/usr/bin/env bash
# Runs a release's commands in one shell, and stops at the first that fails: run.sh FILE
#
# `set -e` alone would go on after `a && b` when a fails. So each complete command is one `eval`.
set -euo pipefail
shopt -s inherit_errexit
mapfile -t imgbuild_lines <"$1"
shift
imgbuild_command=''
for imgbuild_line in "${imgbuild_lines[@]}"; do
  imgbuild_command+=$imgbuild_line$'\n'
  # bash objects to an open quote, block or here-document.
  if [[ $imgbuild_line != *\\ && -z $(bash -O extglob -n <<<"$imgbuild_command" 2>&1) ]]; then
    eval "$imgbuild_command"
    imgbuild_command=''
  fi
done
eval "$imgbuild_command"
