# shellcheck shell=bash
# Sourced by compiler.sh. May rewrite `arguments`, and set `reason`.

retarget() { :; }
