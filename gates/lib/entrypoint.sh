#!/usr/bin/env bash
# Tells whether a command could start, without running it: entrypoint.sh FOLDER [COMMAND]...
#
# It follows `#!` lines, and wrappers that hand over to their arguments as they are.
set -euo pipefail
search=$PATH
PATH=/usr/bin:/bin:$PATH
export LC_ALL=C
readonly MOST_STEPS=12
steps=0 last=''

# Finds a module without importing its package, which may need a GPU.
readonly HAS_MODULE='
import importlib.machinery, importlib.util, sys
first, *rest = sys.argv[1].split(".")
spec = importlib.util.find_spec(first)
def below(spec, name):
    folders = spec and spec.submodule_search_locations
    return folders and importlib.machinery.PathFinder.find_spec(name, list(folders))
for name in rest:
    spec = below(spec, name)
is_run = sys.argv[2] == "run" and spec and spec.submodule_search_locations
sys.exit(not (below(spec, "__main__") if is_run else spec))
'

fail() {
  echo "$1"
  echo "-> If the container is given that only when it starts, set 'gates.entrypoint' to null."
  exit 1
}

starts() {
  local file=$1 line interpreter argument
  ((++steps <= MOST_STEPS)) || fail "$file is its own interpreter"
  if [[ $file != */* ]]; then
    file=$(PATH=$search type -P -- "$1") || fail "${1@Q} is not on the PATH, which is $search"
  fi
  [[ -f $file ]] || fail "${file@Q} is not a file that the image's user can reach"
  [[ -x $file ]] || fail "$file is not executable: its mode is $(stat -L -c %a -- "$file")"
  shift
  if [[ ! -r $file ]]; then return; fi
  IFS= read -r -n 256 line <"$file" || true
  if [[ $line == '#!'* ]]; then
    read -r interpreter argument <<<"${line:2}"
    [[ $interpreter == */* ]] || interpreter=./$interpreter
    starts "$interpreter" ${argument:+"$argument"} "$file" "$@"
  elif [[ $line == $'\x7fELF'* ]]; then
    last=$file
    loads "$file"
    hands_over "$file" "$@"
  elif ((steps == 1)); then # A shell would run it as a script.
    fail "$file is no program, and has no #! line"
  fi
}

machine_of() {
  od -An -tx1 -j18 -N2 -- "$1"
}

loads() {
  local listed line
  [[ $(machine_of "$1") == "$(machine_of "$BASH")" ]] || fail "$1 is for another kind of processor"
  # Otherwise it is linked statically.
  listed=$(ldd "$(realpath -- "$1")" 2>&1) || [[ $listed == *'not found'* ]] || return 0
  while read -r line; do
    if [[ $line == *'not found'* && $line != libcuda.so* && $line != libnvidia-* ]]; then
      fail "$1 cannot be loaded: $line"
    elif [[ $line == /*' => '* && ! -e ${line%% *} ]]; then
      fail "$1 needs the loader ${line%% *}"
    fi
  done <<<"$listed"
}

# Checks what a well-known program goes on to start. An option that is not known here ends the check.
hands_over() {
  local program=$1 words module
  shift
  case ${program##*/} in
    env)
      if [[ ${1:-} == '-S '* && $1 != *[\"\'\$\\]* ]]; then
        read -ra words <<<"${1#-S }"
        set -- "${words[@]}" "${@:2}"
      fi
      while [[ ${1:-} == [!-]*=* && ${1%%=*} != *PATH ]]; do shift; done
      if [[ ${1:--} != -* && $1 != *=* ]]; then starts "$@"; fi
      ;;
    tini | dumb-init)
      if [[ ${1:-} == -- ]]; then shift; fi
      if [[ ${1:--} != -* ]]; then starts "$@"; fi
      ;;
    sh | bash | dash)
      while [[ ${1:-} =~ ^-[eux]+$ ]]; do shift; done
      if [[ ${1:--} == -* ]]; then return; fi
      reads "$1"
      if (($# > 1)) && runs_its_arguments "$1"; then starts "${@:2}"; fi
      ;;
    python | python[0-9]*)
      while [[ ${1:-} =~ ^-[uBO]+$ ]]; do shift; done
      if [[ ${1:-} == -m && $# -gt 1 ]]; then
        "$program" -c "$HAS_MODULE" "$2" run >&2 || fail "$program has no module $2 to run"
        last=$2
      elif [[ ${1:--} != -* ]]; then
        reads "$1"
        module=$(module_of "$1")
        if [[ $module ]]; then
          "$program" -c "$HAS_MODULE" "$module" import >&2 || fail "$1 needs the module $module"
        fi
      fi
      ;;
  esac
}

# Prints the module of a script that pip or uv wrote for a package.
module_of() {
  if [[ $1 == */bin/* ]] && grep -qsF 'sys.argv[0] = ' -- "$1"; then
    sed -nE '1,8s/^from ([[:alnum:]_.]+) import [[:alnum:]_]+$/\1/p' -- "$1" | tail -n 1
  fi
}

reads() {
  # A shell also looks for a script on the PATH.
  [[ -r $1 ]] || PATH=$search type -P -- "$1" >/dev/null || fail "the script $1 cannot be read"
  last=$1
}

# Succeeds if a script ends in `exec "$@"`, and cannot have changed its arguments or the PATH.
# NVIDIA's entry point counts too: the scripts that it reads only print a banner.
runs_its_arguments() {
  grep -qsE '^[^#]*\bexec +"?\$\{?@' -- "$1" || return
  [[ $1 == */nvidia_entrypoint.sh ]] ||
    ! grep -qE '^[^#]*(PATH|\$\{?1|\bset +--|\b(shift|source|eval|cd)\b)|(^|[;&])\s*\. ' -- "$1"
}

cd -- "$1" 2>/dev/null || fail "the image's user cannot enter the working folder $1"
shift
if (($# == 0)); then
  echo "the image has no command"
  exit
fi
starts "$@"
echo "${last:-$1} can start"
