#!/usr/bin/env bash
# Runs a command as every compile must run: within the job limit, through ccache, and repeatably.
set -euo pipefail

# The Dockerfile states the ceiling. The number that fits in memory today comes as a secret,
# because a secret is no part of the cache key.
fits=$(cat /run/secrets/jobs 2>/dev/null || nproc)
MAX_JOBS=$((fits < MAX_JOBS ? fits : MAX_JOBS))
# Each of nvcc's threads needs the memory of a job.
compilers=$((MAX_JOBS / ${NVCC_THREADS:-1} > 0 ? MAX_JOBS / ${NVCC_THREADS:-1} : 1))
export MAX_JOBS
# A release may ask for fewer jobs. make is given none, since a Makefile may only work serially.
for name in CMAKE_BUILD_PARALLEL_LEVEL CARGO_BUILD_JOBS; do
  if [[ ! ${!name:-} =~ ^[1-9][0-9]{0,3}$ ]] || ((${!name} > compilers)); then export "$name=$compilers"; fi
done
echo "MAX_JOBS=$MAX_JOBS TORCH_CUDA_ARCH_LIST=$TORCH_CUDA_ARCH_LIST"

toolkit=$(cat /probe/toolkit 2>/dev/null || true) driver=$(cat /run/secrets/driver 2>/dev/null || true)
if [[ $toolkit && $driver && ! ${IMGBUILD_RETARGET:-} ]] && ! printf '%s\n' "$toolkit" "$driver" | sort --check=quiet -V; then
  echo "imgbuild: warning: MACHINE: the toolkit is CUDA $toolkit and this machine's driver knows CUDA $driver," \
    "so it will refuse the kernels that are PTX only"
fi

# Without this flag nvcc writes the names of its temporary files into the object.
export NVCC_APPEND_FLAGS="--objdir-as-tempdir ${NVCC_APPEND_FLAGS:-}"

cache=${IMGBUILD_COMPILER_CACHE:-/ccache}
# shellcheck source=build/lib/compiler/wrappers.sh
source "$(dirname "$0")/wrappers.sh"
wrap_compilers
predictions() { if [[ -d ${IMGBUILD_PREDICTED:-/in/predicted} ]]; then bash "$scripts/predictions.sh" "$@"; fi; }
predictions watch

# BuildKit clips a step's log at 2 MiB, which would lose the error at its end. So lists of copied
# files are left out, and after the first MiB all but progress is held back until a failure.
within_the_limit() {
  local line size=0
  while IFS= read -r line || [[ $line ]]; do
    case $line in "copying "* | "creating "* | "adding '"* | "Copying "* | "-- Installing: "*) continue ;; esac
    if ((size < 1 << 20)) || [[ $line == \[*\]* ]]; then
      printf '%s\n' "${line:0:2000}"
      ((size += ${#line} < 2000 ? ${#line} + 1 : 2001))
    else
      printf '%s\n' "${line:0:2000}" >>"$state/held-back.log"
    fi
  done
}

# Copies the cache's entries that this command made or used, for the store to keep.
keep_used_entries() {
  mkdir -p "$cache.used"
  (cd "$cache" && find . -type f -newer "$state/began" \( -path './?/?/*' -o -path './markers/*' \) ! -name stats \
    -exec cp --parents -t "$cache.used" {} +)
}

status=0
: >"$state/began"
"$@" 2>&1 | within_the_limit || status=$?
if [[ -d $state/queue ]]; then # See share.sh.
  find "$state/queue" -type f | sort -r | xargs -r -P "$compilers" -I {} sh -c 'bash {}; rm {}' 2>&1 | within_the_limit
fi
if [[ -s $state/results ]]; then keep_used_entries; fi
# No key knows the processor, so such a stage is not kept as an artifact. See dockerfile/artifacts.py.
if compiled_for_this_processor "$@"; then
  echo "This build asks for this machine's own processor, so it leaves no artifact for others."
  : >"$cache.native-cpu"
fi
if [[ $status != 0 && -f "$state/held-back.log" ]]; then
  grep -m 1 -A 300 '^FAILED: ' "$state/held-back.log" || tail -n 300 "$state/held-back.log"
fi
if [[ -s $state/results ]]; then
  echo "ccache: $(grep -c '^compiled' "$state/results") compiled, $(grep -c '^cached' "$state/results") from the cache"
fi
rm -f "$state/held-back.log"
predictions check "$status"
refuse_copied_wrappers "${OUT:-/out}"
exit "$status"
