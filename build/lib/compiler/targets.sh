#!/usr/bin/env bash
# Applies the rule of the `arch` gate to a dry run, whose objects hold no CUDA code. compiler.sh puts
# a mark into each of them instead, so a unit is judged only if it reaches a file of the image.
#
#   targets.sh list NOTED          prints FILE, TARGETS and UNIT, with tabs, for each unit in NOTED.
#                                  FILE is "-" for one that is in no file under /out
#   targets.sh check RULE LISTED   fails for the units that the gate would refuse
#
# Each line of RULE is "accept TARGET", "exact TARGET", "excused PATTERN" or "contains PATTERN".
set -euo pipefail

list() {
  { grep -rHaoE 'imgbuild-unit-[0-9a-f]{16}' "${OUT:-/out}" 2>/dev/null || true; } | awk -F '\t' '
    FILENAME != "-" { unit[$1] = $2 "\t" $3; next }
    { mark = substr($0, length($0) - 29) }
    mark in unit { print substr($0, start, length($0) - 30 - start) "\t" unit[mark]; placed[mark] }
    END { for (mark in unit) if (!(mark in placed)) print "-\t" unit[mark] }
  ' start=$(($(printf %s "${OUT:-/out}" | wc -c) + 1)) "$1" - | LC_ALL=C sort -u
}

# has KIND TARGETS: whether the rule has one of some targets, which are joined by commas.
has() {
  local target
  for target in ${2//,/ }; do
    if [[ $rule == *$'\n'"$1 $target"$'\n'* ]]; then return; fi
  done
  return 1
}

# matches KIND FILE
matches() {
  local kind pattern
  while read -r kind pattern; do
    # shellcheck disable=SC2053 # It is a pattern.
    if [[ $kind == "$1" && $2 == */${pattern#/} ]]; then return; fi
  done <<<"$patterns"
  return 1
}

check() {
  local rule patterns file targets unit problems=() is_exact_lost=''
  local -A others=() exact=()
  [[ -s $1 ]] || return 0
  rule=$'\n'$(<"$1")$'\n'
  patterns=$(grep -E '^(excused|contains) ' "$1" || true)
  while IFS=$'\t' read -r file targets unit; do
    # Link-time optimisation makes its code later, for any target.
    if has exact "$targets" || [[ $targets == *lto_* ]]; then
      exact[$file]=1
    elif [[ $file != - ]]; then
      others[$file]=$targets
      if ! has accept "$targets" && ! matches excused "$file"; then
        problems+=("$file: $unit has only ${targets//,/, }")
      fi
    fi
  done <"$2"
  # A linker takes no empty object from a static library, so such a unit may belong to any file.
  is_exact_lost=${exact[-]:-}
  for file in "${!others[@]}"; do
    if [[ ! $is_exact_lost${exact[$file]:-} ]] && matches contains "$file"; then
      problems+=("$file would contain no code for exactly this GPU, only ${others[$file]//,/, }")
    fi
  done
  if ((${#problems[@]})); then
    echo "error: the gate 'arch' would refuse this build for $TORCH_CUDA_ARCH_LIST:"
    printf '%s\n' "${problems[@]}"
    return 1
  fi
}

"$@"
