#!/usr/bin/env bash
# Makes one tree out of what was cloned, checks its hash, and leaves it as /out/TREE.tar:
#
#   tree.sh TREE
#
# /changes/paths, if it is there, lists the files to keep, and /changes/diff holds the merges and
# patches to apply to them.
set -euo pipefail
tree=$1
export GIT_DIR=/git
[[ -d $GIT_DIR ]] || git init --quiet --bare

# A file must be exactly its blob, whatever the tree's own .gitattributes ask for.
mkdir -p /git/info /out
echo '* -text -ident -filter -working-tree-encoding -export-ignore -export-subst' >/git/info/attributes

if [[ -f /changes/paths ]]; then
  git ls-files --stage -z | python3 -c '
import sys
keep = set(open("/changes/paths", "rb").read().split(b"\0"))
entries = sys.stdin.buffer.read().split(b"\0")[:-1]
sys.stdout.buffer.write(b"".join(entry + b"\0" for entry in entries if entry[50:] in keep))
' >/tmp/kept
  rm /git/index
  git update-index -z --index-info </tmp/kept
fi
if [[ -s /changes/diff ]]; then git apply --cached --whitespace=nowarn /changes/diff; fi

actual_tree=$(git write-tree)
if [[ $actual_tree != "$tree" ]]; then
  echo "error: merged and patched, the tree is $actual_tree, and the lock has $tree" >&2
  exit 1
fi
date='315532800 +0000'
commit=$(GIT_AUTHOR_DATE=$date GIT_COMMITTER_DATE=$date \
  git -c user.name=imgbuild -c user.email= commit-tree -m imgbuild "$tree")
git -c tar.umask=022 archive --output="/out/$tree.tar" "$commit"
