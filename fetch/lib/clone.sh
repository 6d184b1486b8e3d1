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

# fetch DEPTH REFSPEC... Succeeds if that brings the commit, and leaves git's messages in git_output.
# A server that throttles may answer 401 for a public repository, so that is waited for too.
fetch() {
  local depth=$1 delay
  shift
  for delay in 2 4 8 16 32 ""; do
    if git_output=$(LC_ALL=C git fetch --quiet --no-tags "--depth=$depth" -- "$url" "$@" 2>&1); then
      git cat-file -e "$commit"
      return
    fi
    echo "$git_output" >&2
    grep -qiE 'temporarily limiting|rate limit|(error:|HTTP) 429|could not read Username' <<<"$git_output" ||
      return 1
    [[ -z $delay ]] || sleep "$delay"
  done
  echo "error: $url wants a login, or is throttling anonymous requests." \
    "Authenticate with http.URL.extraHeader in: --secret id=gitconfig,src=FILE" >&2
  exit 1
}

# fetch_by_refs FIRST-ERROR. Not every server gives out a commit by its hash, so this fetches its ref,
# or else all refs. Only the pinned commit is used.
fetch_by_refs() {
  [[ -n $ref ]] && fetch 2147483647 "$ref" && return
  [[ $1 != *"not our ref"* ]] &&
    fetch 2147483647 '+refs/heads/*:refs/all/heads/*' '+refs/tags/*:refs/all/tags/*'
}
fetch 1 "$commit" || fetch_by_refs "$git_output" || {
  echo "error: cannot get the commit $commit from $url" >&2
  exit 1
}

actual_tree=$(git rev-parse "$commit^{tree}")
if [[ $actual_tree != "$tree" ]]; then
  echo "error: expected the tree $tree, but the commit $commit has $actual_tree" >&2
  exit 1
fi

# Links to submodules are left out: those that are wanted follow, each at its own pin.
git ls-tree -r -z "$tree" | while IFS= read -r -d '' entry; do
  [[ $entry == 160000* ]] || printf '%s\t%s\0' "${entry%%$'\t'*}" "${folder:+$folder/}${entry#*$'\t'}"
done | git update-index -z --index-info
