#!/usr/bin/env bash
# Runs a source's whole build with its CUDA files only preprocessed, in a stage that no image takes
# a file from. A missing header, library or output, or code for the wrong GPU, then shows in minutes.
#
#   dry-run.sh NAME COMMAND [END-OF-PATH]...
set -euo pipefail
name=$1 command=$2 outputs=("${@:3}")
scripts=$(dirname "$0")
log=/tmp/dry-run.log
# While this file exists, compiler.sh lists each CUDA file in it instead of compiling it.
left_out=${TMPDIR:-/tmp}/imgbuild-compilers/dry-run
trap 'rm -rf /out /notes; [[ ${IMGBUILD_KEEP_SOURCES:-} ]] || rm -rf /src/* /deps' EXIT
mkdir -p /made/passed

# All that a dry run can notice. An edit inside a kernel changes none of it, and so costs no dry run.
key() {
  local code=(\( -name '*.cu' -o -name '*.cuh' -o -name '*.h' -o -name '*.hpp' -o -name '*.cpp' \))
  {
    echo "$command"
    env | grep -v '^MAX_JOBS=\|^HOSTNAME='
    cat /var/lib/dpkg/status /in/source.json /in/run.sh /in/predicted/*
    ls "${VIRTUAL_ENV:-/usr/local}"/lib/python*/*-packages
    find /src /deps
    find /in/needs -type f -exec sha1sum {} +
    find /src /deps -type f ! "${code[@]}" -exec sha1sum {} +
    find /src /deps -type f "${code[@]}" -exec grep -aHE '^\s*#\s*(include|if|el)' {} +
  } 2>/dev/null | LC_ALL=C sort | sha1sum | cut -d ' ' -f 1 || true
}

# Empty objects can themselves break a build, for example one that runs what it has compiled.
is_a_real_failure() {
  [[ ! -s $left_out || -s ${TMPDIR:-/tmp}/imgbuild-predictions/refused ]] || grep -qE 'fatal error: .*: No such file|: cannot find -l|:[0-9]+: error: ' "$log"
}

check_targets() { bash "$scripts/targets.sh" check /in/arch-rule "$passed.targets"; }

bash "$scripts/unpack.sh"
passed=/ccache/dry-runs/$(key)
if [[ -f $passed.targets ]]; then
  check_targets
  if [[ -f $passed.unfinished ]]; then exit; fi
  if bash "$scripts/outputs.sh" --check "$passed" "$name" "${outputs[@]}" 2>/dev/null; then exit; fi
fi

install -D -m 644 /dev/null "$left_out"
: >"${left_out%/*}/targets"
cd "/src/$name"
if sh -c "$command" 2>&1 | tee "$log"; then
  bash "$scripts/outputs.sh" "$name"
  bash "$scripts/outputs.sh" --check /notes/outputs "$name" "${outputs[@]}"
  mkdir -p "$passed"
  cp /notes/outputs/* "$passed"
elif is_a_real_failure; then
  exit 1
else
  echo "The dry run could not finish without its CUDA code, so it has checked only part of the build."
  install -D /dev/null "$passed.unfinished"
fi
bash "$scripts/targets.sh" list "${left_out%/*}/targets" >"$passed.listing"
mv "$passed.listing" "$passed.targets"
check_targets
