# shellcheck shell=bash
# Sourced by compile.sh. Sends every call of gcc, nvcc and ccache to compiler.sh.

scripts=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
state=${TMPDIR:-/tmp}/imgbuild-compilers
wrapped_nvccs=()

# write_wrapper FILE [COMPILER]. It needs no variable, since some build tools clear the environment.
write_wrapper() {
  printf '#!%s\nexec %q %s"$@"\n' "$BASH" "$BASH" "$(printf '%q ' "$scripts/compiler.sh" "$state" "${@:2}")" >"$1"
  chmod 755 "$1"
}

wrap_host_compilers() {
  local name path
  for name in cc c++ gcc g++ "$(uname -m)-linux-gnu-"{gcc,g++}; do
    while read -r path; do
      if [[ ! $path -ef $state/ccache ]]; then
        write_wrapper "$state/bin/$name" "$path"
        break
      fi
    done < <(type -ap "$name")
  done
}

# nvcc is wrapped where it stands. Makefiles call it by path, and build tools find the toolkit from
# that path, so a wrapper in another folder would be missed by some and would mislead the others.
wrap_nvcc() {
  local path
  for path in "$(type -p nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" "${CUDACXX:-}"; do
    path=$(realpath -eq "$path" 2>/dev/null) || continue
    if [[ $path == */nvcc && -w ${path%/*} && ! -e $path.real ]]; then
      mv "$path" "$path.real"
      wrapped_nvccs+=("$path")
      write_wrapper "$path" "$path.real"
    fi
  done
}

wrap_compilers() {
  local ccache
  mkdir -p "$state/bin" "$state/seeds" "$state/tools"
  : >"$state/results"
  ln -sfn "/proc/$$/fd/1" "$state/report"
  cc -o "$state/measure" "$scripts/measure.c" 2>/dev/null || true # Without a compiler there are no units.
  if [[ ${IMGBUILD_RETARGET:-} ]]; then echo "$TORCH_CUDA_ARCH_LIST" >"$state/retarget"; fi
  write_wrapper "$state/launcher"
  if ccache=$(type -p ccache); then
    ln -sfn "$ccache" "$state/ccache"
    ln -sfn "${IMGBUILD_COMPILER_CACHE:-/ccache}" "$state/cache"
    write_wrapper "$state/bin/ccache"
    # A build that calls the real ccache by its path would get results that nothing has checked.
    echo 'disable = true' >"$state/ccache.conf"
    # The locale is part of ccache's key, so neither the base nor the release gets to choose it.
    unset LANG LC_ALL LC_MESSAGES
    export LC_CTYPE=C.UTF-8 CCACHE_CONFIGPATH=$state/ccache.conf
  fi
  wrap_host_compilers
  trap unwrap_nvcc EXIT
  wrap_nvcc
  # The launcher reaches an nvcc that only CMake knows of.
  export PATH=$state/bin:$PATH CMAKE_CUDA_COMPILER_LAUNCHER=$state/launcher
}

unwrap_nvcc() {
  local path
  for path in "${wrapped_nvccs[@]}"; do mv "$path.real" "$path"; done
}

# compiled_for_this_processor COMMAND... Compilers that are not wrapped, such as clang and rustc,
# mostly get the flag from the command, the environment or Cargo's settings.
compiled_for_this_processor() {
  [[ -e $state/native-cpu ]] ||
    grep -qsE -e '(-m(arch|cpu|tune)|target-cpu)=native' - .cargo/config{,.toml} <<<"$* $(env)"
}

# refuse_copied_wrappers FOLDER. A wrapper is a small file that names compiler.sh.
refuse_copied_wrappers() {
  local copy
  [[ -d $1 ]] || return 0
  copy=$(find "$1" -type f -size -3 -exec grep -lF "$scripts/compiler.sh $state" {} + || true)
  [[ $copy ]] || return 0
  echo "error: the build copied imgbuild's compiler wrapper to ${copy%%$'\n'*}." \
    "Install the compiler as an apt or Python package, or copy nvcc.real in place of nvcc."
  return 1
}
