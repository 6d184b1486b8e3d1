#!/usr/bin/env bash
# Runs a command as every compile must run: within the job limit, and through the compiler wrapper.
#
#   compile.sh COMMAND...
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
cache=${IMGBUILD_COMPILER_CACHE:-/ccache}
# shellcheck source=build/lib/compiler/imgbuild_compiler/python.sh
source "$scripts/imgbuild_compiler/python.sh"

# The Dockerfile states the ceiling. The number that fits in memory today comes as a secret,
# because a secret is no part of the cache key.
jobs_that_fit=$(cat /run/secrets/jobs 2>/dev/null || nproc)
export MAX_JOBS=$((jobs_that_fit < MAX_JOBS ? jobs_that_fit : MAX_JOBS))
# Each of nvcc's threads needs the memory of a job.
parallel_compiles=$((MAX_JOBS / ${NVCC_THREADS:-1} > 0 ? MAX_JOBS / ${NVCC_THREADS:-1} : 1))
# A release may ask for fewer jobs. make is given none, since a Makefile may only work serially.
for name in CMAKE_BUILD_PARALLEL_LEVEL CARGO_BUILD_JOBS; do
  if [[ ! ${!name:-} =~ ^[1-9][0-9]{0,3}$ ]] || ((${!name} > parallel_compiles)); then
    export "$name=$parallel_compiles"
  fi
done
echo "MAX_JOBS=$MAX_JOBS TORCH_CUDA_ARCH_LIST=$TORCH_CUDA_ARCH_LIST"

toolkit=$(cat /probe/toolkit 2>/dev/null || true) driver=$(cat /run/secrets/driver 2>/dev/null || true)
if [[ $toolkit && $driver && ! ${IMGBUILD_RETARGET:-} ]] && ! printf '%s\n' "$toolkit" "$driver" | sort --check=quiet -V; then
  echo "imgbuild: warning: MACHINE: the toolkit is CUDA $toolkit and this machine's driver knows CUDA $driver," \
    "so it will refuse the kernels that are PTX only"
fi

# Without this flag nvcc writes the names of its temporary files into the object.
export NVCC_APPEND_FLAGS="--objdir-as-tempdir ${NVCC_APPEND_FLAGS:-}"

predictions() { if [[ -d ${IMGBUILD_PREDICTED:-/in/predicted} ]]; then bash "$scripts/predictions.sh" "$@"; fi; }

has_compiler() {
  [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc || -x ${CUDACXX:-} ]] ||
    [[ $(type -p cc c++ gcc g++ "$(uname -m)-linux-gnu-"{gcc,g++} nvcc) ]]
}

# Prints the first MiB of its input and the end of the rest, since BuildKit clips a log at 2 MiB.
first_and_last_lines() {
  local LC_ALL=C line size=0
  while ((size < 1 << 20)) && { IFS= read -r -n 2000 line || [[ $line ]]; }; do
    printf '%s\n' "$line"
    ((size += ${#line} + 1))
  done
  tail --bytes=256K
}

# The slow path, for a toolchain with no Python that can run the wrapper.
run_unwrapped() {
  local advice="Give the build Python 3.10 or later, as with 'apt.build: [python3]'"
  if [[ ${IMGBUILD_RETARGET:-} ]]; then
    echo "error: 'toolchain.retarget' needs imgbuild's compiler wrapper, which needs Python. $advice."
    return 1
  fi
  if has_compiler; then
    echo "imgbuild: warning: IDENTITY: the toolchain has no Python for imgbuild's compiler wrapper. So this" \
      "build has no compiler cache, dry run, workers or artifact, and its objects may not repeat. $advice"
    : >"$cache.native-cpu" # Nothing would see a -march=native.
  fi
  # Nothing would check ccache's results either.
  CCACHE_DISABLE=1 "$@" 2>&1 | first_and_last_lines
}

predictions watch
status=0
if python=$(find_python); then
  (start_wrapper "$python" stage "$cache" "$parallel_compiles" "$@") || status=$?
else
  run_unwrapped "$@" || status=$?
fi

# No key knows the processor, so code for this machine's own must not become an artifact. The wrapper
# sees the flag in calls of gcc and nvcc. Other compilers, such as clang and rustc, mostly get it from
# the command, the environment or Cargo's settings.
if grep -qsE -e '(-m(arch|cpu|tune)|target-cpu)=native' - .cargo/config{,.toml} <<<"$* $(env)"; then
  : >"$cache.native-cpu"
fi
if [[ $status == 0 && -e $cache.native-cpu ]]; then
  echo "This build may have code for this machine's own processor, so it leaves no artifact for others."
fi
predictions check "$status"
exit "$status"
