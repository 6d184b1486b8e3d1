#!/usr/bin/env bash
# Fetches one commit, checks it and its tree, and adds its files to the index of /git:
#
#   clone.sh URL COMMIT TREE FOLDER [REF]
set -euo pipefail
url=$1 commit=$2 tree=$3 folder=$4 ref=${5:-}
export GIT_DIR=/git GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=file:git:http:https:ssh
if [[ -s /run/secrets/ca ]]; then export GIT_SSL_CAINFO=/run/secrets/ca; fi
if [[ -s /run/secrets/gitconfig ]]; then export GIT_CONFIG_GLOBAL=/run/secrets/gitconfig; fi
[[ -d $GIT_DIR ]] || git init --quiet --bare

# Not every server gives out a commit by its hash. Whatever is asked, only the pin is taken.
fetch() { git fetch --quiet --no-tags "--depth=$1" -- "$url" "$2" && git cat-file -e "$commit"; }
everything=2147483647
fetch 1 "$commit" || { [[ -n $ref ]] && fetch $everything "$ref"; } ||
  fetch $everything '+refs/*:refs/all/*' || {
  echo "error: cannot get the commit $commit from $url" >&2
  exit 1
}

found=$(git rev-parse "$commit^{tree}")
if [[ $found != "$tree" ]]; then
  echo "error: expected the tree $tree, but the commit $commit has $found" >&2
  exit 1
fi

# Links to submodules are left out: those that are wanted follow, each at its own pin.
git ls-tree -r -z "$tree" | while IFS= read -r -d '' entry; do
  [[ $entry == 160000* ]] || printf '%s\t%s\0' "${entry%%$'\t'*}" "${folder:+$folder/}${entry#*$'\t'}"
done | git update-index -z --index-info
