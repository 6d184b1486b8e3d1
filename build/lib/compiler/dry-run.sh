#!/usr/bin/env bash
# Runs a source's whole build with its CUDA files only preprocessed, in a stage that no image takes
# a file from. A missing header, library or output, or code for the wrong GPU, then shows in minutes.
#
#   dry-run.sh SOURCE COMMAND [END-OF-PATH]...
set -euo pipefail
# shellcheck source=build/lib/compiler/imgbuild_compiler/python.sh
source "$(dirname "$0")/imgbuild_compiler/python.sh"
mkdir -p /made/passed

# Without the wrapper nothing could be left out, and all would be compiled twice. compile.sh warns.
if python=$(find_python); then start_wrapper "$python" dry_run "$@"; fi
