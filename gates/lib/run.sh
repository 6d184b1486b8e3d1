#!/usr/bin/env bash
# Runs a release's commands in one strict shell, and stops at the first that fails: run.sh TEXT
#
# `set -e` alone would go on after `a && b` when a fails. So each complete command is one `eval`.
# The options are set here, after the image's BASH_ENV, which could undo them.
set -euo pipefail
shopt -s inherit_errexit

as_evals() {
  local line command=''
  while IFS= read -r line; do
    if [[ ! $command && $line =~ ^[[:space:]]*(#|$) ]]; then continue; fi
    command+=$line$'\n'
    # bash objects to an open quote, block or here-document.
    if [[ $line != *\\ && ! $(env -i "$BASH" -O extglob -n <<<"$command" 2>&1) ]]; then
      printf 'eval %q\n' "$command"
      command=''
    fi
  done <<<"$1"
  if [[ $command ]]; then printf 'eval %q\n' "$command"; fi
}

eval "shift; $(as_evals "$1")"
