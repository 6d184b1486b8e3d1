# shellcheck shell=bash disable=SC2154,SC2034
# Sourced by compiler.sh, whose variables it reads. Measures a unit, and reports it in the stage's log.

usage=$state/usage.$$
measure=()
if [[ -x $state/measure ]]; then measure=("$state/measure" "$usage"); fi

# The source's path, or else the output's. It is the same on every run and on every machine.
unit_name() {
  realpath -sm "${sources[0]:-${output:-a.out}}" | sed -E "s#^(${TMPDIR:-/tmp}|/tmp)/[^/]+/#temporary/#; s#^/src/##; s#^/##" | tr '\t' ' '
}

# What nvcc packs into the object, such as sm_80,compute_80. Its dry run knows every spelling.
unit_targets() {
  "$compiler" --dryrun "${arguments[@]}" 2>&1 |
    grep -oE 'kind=(elf|ptx|nvvm),sm=[0-9]+[af]?|profile=(sm|compute|lto)_[0-9]+[af]?' |
    sed 's/kind=elf,sm=/sm_/; s/kind=ptx,sm=/compute_/; s/kind=nvvm,sm=/lto_/; s/profile=//' | sort -u | paste -sd ,
}

# Build tools hold back a compiler's output, so this goes straight to compile.sh's.
report_unit() {
  local elapsed=0 cpu=0 memory=0 one targets=''
  [[ -f $usage ]] || return 0
  while read -ra one; do
    ((elapsed += one[0], cpu += one[1], memory = one[2] > memory ? one[2] : memory)) || true
  done <"$usage"
  rm "$usage"
  # CMake's trials of the compiler are no units, and thousands of small host units would flood the log.
  if [[ ! $compiles || ${#sources[@]} != 1 || $PWD/${sources[0]} == */CMakeFiles/* ]]; then return; fi
  if [[ ! $is_nvcc ]] && ((cpu < 1000)); then return; fi
  if [[ $is_nvcc ]]; then targets=$(unit_targets || true); fi
  printf 'imgbuild: unit: %s\t%s\t%d\t%d\t%d\t%s\t%s\n' \
    "$(unit_name)" "${result:-compiled}" "$elapsed" "$cpu" "$memory" "$targets" "${reason:-}" \
    2>/dev/null >>"$state/report" || true
}
