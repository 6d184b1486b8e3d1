#!/usr/bin/env bash
# Compiles one worker's share of a source's CUDA files, and leaves the compiler cache's entries for
# them in /shared/entries. The other files become empty objects, so no image takes a file from here.
#
#   share.sh SOURCE COMMAND
set -euo pipefail
# shellcheck source=build/lib/compiler/imgbuild_compiler/python.sh
source "$(dirname "$0")/imgbuild_compiler/python.sh"
mkdir -p /shared/entries

if ! command -v ccache >/dev/null; then
  echo "imgbuild: warning: SLOWER: the compile of $1 cannot be shared without ccache; add it to 'apt.build'"
elif python=$(find_python); then # Otherwise the real compile warns, or refuses.
  start_wrapper "$python" share "$@"
fi
