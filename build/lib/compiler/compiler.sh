#!/usr/bin/env bash
# Runs one compiler command, with a seed of its own if it is nvcc, and through the cache if it can:
#
#   compiler.sh STATE COMPILER ARGUMENT...
set -euo pipefail
state=$1
compiler=${2:---help}
shift $(($# < 2 ? 1 : 2))

if [[ $compiler == -* ]]; then CCACHE_DIR=$state/cache exec "$state/ccache" "$compiler" "$@"; fi
if [[ $compiler != */* ]]; then compiler=$(type -p "$compiler" || echo "$compiler"); fi
for word; do
  if [[ $word == @* && -f ${word#@} ]]; then word=$(<"${word#@}"); fi
  if [[ $word == *=native* && $word =~ -m(arch|cpu|tune)=native ]]; then : >"$state/native-cpu"; fi
done
# nvcc calls gcc through the PATH, and a launcher may be given a compiler that is wrapped already.
if [[ ${IMGBUILD_IN_COMPILER:-} || $compiler == "$state"/* ]]; then exec "$compiler" "$@"; fi
if [[ $compiler == */nvcc && -e $compiler.real ]]; then compiler+=.real; fi
is_nvcc=''
if [[ $compiler == */nvcc || $compiler == */nvcc.real ]]; then is_nvcc=1; fi

# Sorts a command's words. `flags` is all but the sources, the output and the dependency options.
parse() {
  flags=() sources=() depfile_flags=()
  output='' depfile='' wants_depfile='' compiles='' has_seed='' uncacheable=''
  while (($#)); do
    case $1 in
      -o | --output-file) output=${2:-} && shift ;;
      -o=* | --output-file=*) output=${1#*=} ;;
      -MF | --dependency-output) depfile=${2:-} && shift ;;
      -MF=* | --dependency-output=*) depfile=${1#*=} ;;
      -MF*) depfile=${1#-MF} ;;
      -MD | -MMD | --generate-*dependencies-with-compile) wants_depfile=1 ;;
      -MT | -MQ) depfile_flags+=("${@:1:2}") && shift ;;
      -MT* | -MQ* | -MP) depfile_flags+=("$1") ;;
      -c | --compile) compiles=1 && flags+=(-c) ;;
      -dc | -dw | --device-[cw]) compiles=1 && flags+=("$1") ;;
      -frandom-seed* | --frandom-seed*) has_seed=1 && flags+=("$1") ;;
      -include | -imacros | --pre-include | -X[a-z]*[a-z] | --*-options)
        flags+=("$1")
        if [[ $1 != *=* && $# -gt 1 ]]; then flags+=("$2") && shift; fi
        ;;
      - | -[EMS] | -MM | -Wp,-M* | -odir* | --output-directory* | -keep* | --keep* | -*save-temps* | -*dryrun)
        uncacheable=1 && flags+=("$1")
        ;;
      -o*) if [[ $is_nvcc ]]; then flags+=("$1"); else output=${1#-o}; fi ;;
      [!-@]*.[cCS] | [!-@]*.cc | [!-@]*.cpp | [!-@]*.cxx | [!-@]*.c++ | [!-@]*.cu)
        if [[ -f $1 ]]; then sources+=("$1"); else flags+=("$1"); fi
        ;;
      *) flags+=("$1") ;;
    esac
    shift || break
  done
}

# compile [FLAG]
compile() {
  if [[ $compiles && ! $uncacheable && ! ${CCACHE_DISABLE:-} && -e $state/ccache && ${#sources[@]} == 1 ]]; then
    compile_cached "$@"
  else
    "${measure[@]}" "$compiler" "$@" "${arguments[@]}"
  fi
}

# The same on every run, so the random part of a temporary folder's name is left out.
first_seed() {
  printf '%s\n' "$PWD" "$output" "${sources[@]}" "${flags[@]}" | sed -E "
    /^(-t|--threads)\$/,+1d; /^(-t|--threads)=?[0-9]+\$/d
    s#(^|[=,\"]|-[A-Za-z]+)(${TMPDIR:-/tmp}|/tmp)/[^/]+#\1TEMPORARY#g
    s#(tmp\.[A-Za-z0-9]{10}|(tmp|\.mesonpy-)[a-z0-9_]{8})#TEMPORARY#g" | cksum | cut -d ' ' -f 1
}

# nvcc names a unit's anonymous namespace after its first external definition, and if there is none,
# after its own process ID or else the seed. Those names are global, so two variants of one file
# with one seed would be merged when linked. A seed belongs to the first object that is made with it.
compile_with_seed() {
  local seed owner
  seed=$(first_seed)
  while true; do
    compile "--frandom-seed=$seed"
    owner=$({ echo "$PWD" "${arguments[@]}" && if [[ -f $output ]]; then cat "$output"; fi; } | sha1sum)
    if ln -sT "$owner" "$state/seeds/$seed" 2>/dev/null; then return; fi
    if [[ $(readlink "$state/seeds/$seed" || echo "$owner") == "$owner" ]]; then return; fi
    seed=$(((seed + 1) % (1 << 32)))
  done
}

# For dry-run.sh: notes the code that the command makes, under a mark that targets.sh looks for.
note_targets() {
  local targets
  targets=$(unit_targets) || return 0
  mark=imgbuild-unit-$(sha1sum <<<"$PWD ${arguments[*]}" | cut -c 1-16)
  printf '%s\t%s\t%s\n' "$mark" "$targets" "$(unit_name)" >>"$state/targets"
}

# For dry-run.sh: finds the source's headers, and writes an object with no code in it.
leave_out() {
  local flag query=()
  for flag in "${flags[@]}"; do
    case $flag in -c | -d[cw] | --device-[cw]) ;; *) query+=("$flag") ;; esac
  done
  echo "${sources[0]}" >>"$state/dry-run"
  "$compiler" -M "${query[@]}" "${sources[0]}" >/dev/null
  write_empty_object
}

# The linker and strip both keep an #ident.
write_empty_object() {
  if [[ $wants_depfile ]]; then echo "$output:" >"${depfile:-${output%.*}.d}"; fi
  cc -c -xc - -o "$output" <<<"#ident \"$mark\""
}

# For share.sh: whether this worker must compile the unit now. One of its own goes into a queue, so
# that the longest can start first, unless the build may delete the folder by then.
is_due_now() {
  local name me slots owner='' seconds=0
  name=$(unit_name)
  read -r me slots <"$state/share"
  read -ra slots <<<"$slots"
  read -r owner seconds < <(name=$name awk -F '\t' '$1 == ENVIRON["name"] { print $2, $3 }' "$state/share") || true
  owner=${owner:-${slots[0x$(sha1sum <<<"$name" | cut -c 1-7) % ${#slots[@]}]}}
  if [[ $owner == "$me" && $PWD != /src/* ]]; then return 0; fi
  write_empty_object
  if [[ $owner == "$me" ]]; then
    {
      export -p
      printf 'mkdir -p %q && cd %q && mkdir -p %q && IMGBUILD_IN_COMPILER= IMGBUILD_DEQUEUED=1 exec' \
        "$PWD" "$PWD" "$(dirname "$output")"
      printf ' %q' "$BASH" "$0" "$state" "$compiler" "${arguments[@]}"
    } >"$state/queue/$(printf %08d "${seconds:-0}").$$"
  fi
  return 1
}

arguments=("$@")
parse "$@"
if [[ $compiles && ${#sources[@]} -gt 1 && ! $output$depfile$uncacheable ]]; then
  for source in "${sources[@]}"; do
    "$BASH" "$0" "$state" "$compiler" "${flags[@]}" ${wants_depfile:+-MD} "${depfile_flags[@]}" "$source"
  done
  exit
fi
export IMGBUILD_IN_COMPILER=1
if [[ ${#sources[@]} == 0 && ! $is_nvcc ]]; then exec "$compiler" "$@"; fi
if [[ $compiles && ! $output && ${#sources[@]} == 1 ]]; then
  output=${sources[0]##*/}
  output=${output%.*}.o
fi

# gcc's lists of where optimized variables live can differ between runs. clang ignores this flag.
debug_flag='[ ,=](-g([1-3]|gdb[1-3]?|dwarf[-0-9]*)?|--debug)[ ,]'
if [[ " ${flags[*]} " =~ $debug_flag && ${flags[*]} != *var-tracking* ]]; then
  flags=("${is_nvcc:+-Xcompiler=}-fno-var-tracking" "${flags[@]}")
  arguments=("${flags[0]}" "${arguments[@]}")
fi

if [[ $is_nvcc && -e $state/retarget ]]; then
  # shellcheck source=build/lib/compiler/retarget.sh
  source "${0%/*}/retarget.sh"
  retarget
  named_output=$output
  parse "${arguments[@]}"
  output=$named_output
fi
# shellcheck source=build/lib/compiler/profile.sh
source "${0%/*}/profile.sh"

mark=''
if [[ $is_nvcc && -e $state/dry-run && $PWD/${sources[0]:-} != */CMakeFiles/* ]]; then note_targets; fi

# Build tools try the compiler on a file with a main function, and need the real result.
if [[ $is_nvcc && $compiles && ! $uncacheable && ${#sources[@]} == 1 ]] && ! grep -qE '\bmain *\(' "${sources[0]}"; then
  if [[ -e $state/dry-run ]]; then
    leave_out
    exit
  fi
  if [[ -e $state/share && ! ${IMGBUILD_DEQUEUED:-} ]] && ! is_due_now; then exit; fi
fi

# shellcheck source=build/lib/compiler/ccache.sh
source "${0%/*}/ccache.sh"
if [[ $is_nvcc && ! $has_seed && ${NVCC_PREPEND_FLAGS:-}${NVCC_APPEND_FLAGS:-} != *-frandom-seed* ]] &&
  [[ $compiles || ${#sources[@]} != 0 ]] && [[ $("$compiler" --help) == *--frandom-seed* ]]; then
  compile_with_seed
else
  compile
fi
# nvcc's own link step adds a unit too. Text after the end of an ELF file does no harm.
if [[ $mark && ! $compiles && -f $output ]] && cmp -sn 4 "$output" <<<$'\x7fELF'; then
  echo "$mark" >>"$output"
fi
report_unit
