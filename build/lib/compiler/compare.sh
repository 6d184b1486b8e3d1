#!/usr/bin/env bash
# Runs one of the two dry runs of a source with `build.reuse`. compare.py has the arguments.
set -euo pipefail
# shellcheck source=build/lib/compiler/imgbuild_compiler/python.sh
source "$(dirname "$0")/imgbuild_compiler/python.sh"
mkdir -p /made/passed

if ! python=$(find_python); then
  echo "error: 'build.reuse' needs imgbuild's compiler wrapper, which needs Python 3.10 or later."
  exit 1
fi
start_wrapper "$python" compare "$@"
