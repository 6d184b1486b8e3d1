#!/usr/bin/env bash
# Checks what imgbuild predicted from reading a tree: `watch` before the build, and `check` after it.
#
#   predictions.sh watch | check [STATUS-OF-THE-BUILD]
#
# /in/predicted/pins.cmake has what CMake should declare for each dependency. /in/predicted/downloads
# lists the downloads that the build may reach, and whose failure it may ignore.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
predicted=${IMGBUILD_PREDICTED:-/in/predicted}
state=${TMPDIR:-/tmp}/imgbuild-predictions
hook=$state/hook.cmake refusals=$state/refusals

# Makes every CMake of the stage load pins.cmake, by editing its modules. A wrapper or an argument
# would miss the build tools that call CMake by its path, and the configures that another one starts.
hook_cmake() {
  local first_module=CMakeSystemSpecificInitialize.cmake modules file
  cat >"$hook" <<CMAKE
if(NOT COMMAND imgbuild_pin)
  set_property(GLOBAL PROPERTY imgbuild_refusals "$refusals")
  include("$scripts/pins.cmake")
  include("$predicted/pins.cmake")
endif()
CMAKE
  while IFS= read -r modules; do
    if [[ -f $modules/FetchContent.cmake ]] && ! grep -q '_savedDetails' "$modules/FetchContent.cmake"; then
      echo "error: imgbuild cannot check what the CMake in $modules declares. Use an older CMake, or a newer imgbuild."
      return 1
    fi
    # Every project() reads the first, and FetchContent can be used before that.
    for file in "$modules"/{"$first_module",FetchContent.cmake}; do
      if [[ -f $file ]] && ! grep -qF "$hook" "$file"; then sed -i "1i include(\"$hook\" OPTIONAL)" "$file"; fi
    done
  done < <(find "${IMGBUILD_SYSTEM:-/}" -xdev \( -path /src -o -path /deps -o -path /out -o -path /in \) -prune \
    -o -name "$first_module" -path '*/Modules/*' -printf '%h\n' 2>/dev/null)
}

# Prints an error for each CMake that ran without the hook, such as one that the build itself unpacked.
refuse_unhooked_cmake() {
  local root
  grep -q '^imgbuild_\(expect\|assume\)' "$predicted/pins.cmake" || return 0
  while IFS= read -r root; do
    if ! grep -qsF "$hook" "$root/Modules/CMakeSystemSpecificInitialize.cmake"; then
      echo "error: the build ran a CMake of its own, from $root, so its pins were not checked"
      echo "Install CMake through 'build.requires', 'apt.build' or 'build.needs'."
    fi
  done < <(find . -name CMakeCache.txt -newer "$hook" -exec sed -n 's/^CMAKE_ROOT:INTERNAL=//p' {} + | sort -u)
}

# Prints the kernel's counts of connections that found no route or no server. They are the stage's own,
# since it has its own network namespace.
failed_connections() {
  local names values index
  while read -ra names && read -ra values; do
    for index in "${!names[@]}"; do
      case ${names[index]} in OutNoRoutes | AttemptFails | NoPorts) echo "${values[index]}" ;; esac
    done
  done </proc/net/snmp
  grep -sE '^(Ip6OutNoRoutes|Udp6NoPorts)' /proc/net/snmp6 || true
}

if [[ $1 == watch ]]; then
  if [[ -d $state ]]; then exit; fi
  mkdir "$state"
  if [[ -f $predicted/pins.cmake ]]; then hook_cmake; fi
  if [[ -f $predicted/downloads ]]; then failed_connections >"$state/connections"; fi
  exit
fi

if [[ ${2:-0} == 0 && -f $predicted/pins.cmake ]]; then refuse_unhooked_cmake >>"$refusals"; fi
if [[ -f $predicted/downloads ]]; then
  before=$(<"$state/connections")
  failed_connections >"$state/connections"
  if [[ ${2:-0} == 0 && $(<"$state/connections") != "$before" ]]; then
    echo "error: the build tried to use the network and went on without it, so one of these downloads may be missing" |
      cat - "$predicted/downloads" >>"$refusals"
  fi
fi
if [[ -s $refusals ]]; then
  cat "$refusals"
  mv "$refusals" "$state/refused" # The dry run looks for it, and a rerun in a shell starts afresh.
  exit 1
fi
