# shellcheck shell=bash disable=SC2154
# Sourced by compiler.sh, whose variables it reads. Compiles one source through ccache.
#
# ccache alone can be stale: its direct mode misses a new header that shadows an old one, and its
# preprocessor mode misses nvcc's host code. So a hit is used only if a real compile has left a marker
# for the same command, tools and object, and the same files under every header name that it spells.

digest() { sha1sum | cut -d ' ' -f 1; }

note_result() {
  # shellcheck disable=SC2034 # For profile.sh.
  result=$1
  echo "$1" >>"$state/results"
}

# Hashes programs with their shared libraries, once in a stage.
hash_tools() {
  local memo libraries
  memo=$state/tools/$(stat -Lc '%n %i %s %z' "$@" | digest) || return
  if [[ ! -f $memo ]]; then
    mapfile -t libraries < <(ldd "$@" 2>/dev/null | awk '$2 == "=>" && $3 ~ /^\// && !seen[$3]++ { print $3 }')
    cat "$@" "${libraries[@]}" | digest >"$memo.$$" && mv "$memo.$$" "$memo" || return
  fi
  cat "$memo"
}

# describe_host COMPILER, for the parsed command. The compiler is run on an empty file, to say what its
# flags mean (response files, -march=native, CPATH) and which folders it searches.
describe_host() {
  local query=() empty=$state/empty.${sources[0]##*.} host=$1 command program assembler
  set -- "${flags[@]}"
  while (($#)); do
    case $1 in
      -include | -imacros) echo "\"$2\"" >>"$work/names" && shift ;;
      *) query+=("$1") ;;
    esac
    shift
  done
  : >>"$empty"
  LC_ALL=C "$host" "${query[@]}" -E -v "$empty" 2>"$work/query" >/dev/null || return
  sed -n '/^#include "/,/^End of search list/s/^ //p' "$work/query" >"$work/folders"
  command=$(grep -m 1 '^ .*cc1' "$work/query") || return
  # These read files that no dependency list names, or come from a response file that hides an output.
  if grep -qE -e "^COLLECT_GCC_OPTIONS=.*'-(specs|fplugin|fprofile-use|fauto-profile|fbranch-prob|fmodules|M|o')" \
    "$work/query"; then return 1; fi
  # With a response file, gcc moves some of cc1's flags to a temporary one. The options list has them all.
  { echo "${command//"$empty"/}" && grep -m 1 '^COLLECT_GCC_OPTIONS=' "$work/query" | tr "'" '"'; } |
    sed -E 's/ @[^ ]+//' | tee -a "$work/names"
  read -r program _ <<<"${command//\"/}"
  assembler=$("$host" "${query[@]}" -print-prog-name=as) || return
  hash_tools "$(type -p "$host")" "$program" "$(type -p "$assembler")"
}

# nvcc's dry run shows what its options files, variables and profile add, and which host compiler it uses.
describe_nvcc() {
  local folder tool tools=() command host
  "$compiler" --dryrun "$@" 2>"$work/dryrun" >/dev/null || return
  folder=$(sed -n 's/^#\$ _HERE_=//p' "$work/dryrun")
  for tool in "$compiler" "$folder"/{nvcc.real,cudafe++,ptxas,fatbinary} "$folder"/../nvvm/{bin,libdevice}/*; do
    if [[ -f $tool ]]; then tools+=("$tool"); fi
  done
  hash_tools "${tools[@]}" || return
  # Temporary names vary from run to run, and with several threads so may the order of the steps.
  command=$(sed -E '/^#\$ ([A-Z_]+=|rm )/d; s/ > [^>]*_stdout 2>[^>]*$//; s/tmpxft_[0-9a-f_]+(-[0-9]+)?//g' \
    "$work/dryrun" | LC_ALL=C sort)
  echo "${command//"$work"/}"
  if grep -qE -e ' -(g[0-9a-z-]*|-?generate-line-info|-device-debug) ' <<<"$command"; then pwd; fi
  # The code that nvcc generates includes these, after the dependency list is written.
  echo '"crt/host_runtime.h" "fatbinary_section.h"' >>"$work/names"
  command=$(grep -m 1 '^#\$ .* -E ' <<<"$command") || return
  eval "host=(${command#'#$ '})" || return
  PATH=$(sed -n 's/^#\$ PATH=//p' "$work/dryrun"):$PATH
  PATH=${PATH//"$state/bin:"/}
  parse "${host[@]:1}"
  [[ ${#sources[@]} == 1 ]] && describe_host "${host[0]/#"$state/bin/"/}"
}

# Prints all that decides the object, apart from the source and its headers.
describe() (
  echo '"stdc-predef.h"' >"$work/names"
  printf '%s\n' "${flags[@]}" "${sources[0]}" "${SOURCE_DATE_EPOCH:-}" \
    "${CPATH:-}" "${C_INCLUDE_PATH:-}" "${CPLUS_INCLUDE_PATH:-}"
  if [[ $is_nvcc ]]; then describe_nvcc "$@"; else describe_host "$compiler"; fi
)

# Prints the marker's name for the object that was just written. Fails if it may not be cached.
marker() {
  LC_ALL=C awk -f "${0%/*}/headers.awk" "$work/folders" "$work/names" "$work/depfile" >"$work/candidates" || return
  # Most candidates do not exist, which find reports as an error.
  # shellcheck disable=SC2016
  xargs -d '\n' sh -c 'find -L "$@" -maxdepth 0 \( -name "*.gch" -o -type f -cnewer "$0" \) -printf "unsafe\n" \
    -o -type f -print 2>/dev/null; true' "$work/description" <"$work/candidates" >"$work/headers" || return
  # A precompiled header hides its sources, and a file written meanwhile may not be what was compiled.
  if grep -qx unsafe "$work/headers"; then return 1; fi
  { cat "$work/description" "$output" && LC_ALL=C sort "$work/headers" | xargs -d '\n' sha1sum; } | digest
}

# run_ccache KEY ARGUMENT...
run_ccache() (
  local sloppiness=include_file_ctime,include_file_mtime${SOURCE_DATE_EPOCH:+,time_macros}
  rm -f "$work/log" "$work/depfile"
  unset "${!CCACHE_@}"
  if [[ $is_nvcc ]]; then export CCACHE_COMPILERTYPE=nvcc; fi
  if [[ $recache ]]; then export CCACHE_RECACHE=1; fi
  CCACHE_CONFIGPATH=/dev/null CCACHE_DIR=$state/cache CCACHE_MAXSIZE=20G CCACHE_DEPEND=1 CCACHE_NOINODECACHE=1 \
    CCACHE_COMPILERCHECK=string:$1 CCACHE_SLOPPINESS=$sloppiness CCACHE_STATSLOG=$work/log \
    exec "${measure[@]}" "$state/ccache" "$compiler" "${@:2}" >"$work/stdout" 2>"$work/stderr"
)

# fetch_or_compile ARGUMENT... After a stale hit it tries a second key, which leaves both variants
# in the cache. After two it forces a compile.
fetch_or_compile() {
  local key name attempt recache=''
  key=$(digest <"$work/description")
  for attempt in first second forced; do
    if [[ $attempt == forced ]]; then recache=1; fi
    run_ccache "$key" "$@" || return
    name=$(marker 2>/dev/null) || name=''
    if [[ -s $work/log ]] && ! grep -q '_cache_hit$' "$work/log"; then
      if [[ $name ]]; then mkdir -p "$state/cache/markers" && : >"$state/cache/markers/$name"; fi
      note_result compiled
      return 0
    elif [[ $name && -f $state/cache/markers/$name ]]; then
      touch "$state/cache/markers/$name" # As ccache does with its entries. See compile.sh.
      note_result cached
      return 0
    fi
    key+=$name
  done
  "${measure[@]}" "$compiler" "$@" >"$work/stdout" 2>"$work/stderr"
}

# compile_cached [FLAG]
compile_cached() {
  local command status=0
  work=$state/work.$$
  mkdir -p "$work"
  trap 'rm -rf "$work"' EXIT
  command=("$@" "${flags[@]}" -MD -MF "$work/depfile" "${depfile_flags[@]}" "${sources[0]}" -o "$output")
  if [[ -e $output && ! -f $output ]] || ! describe "${command[@]}" >"$work/description" 2>/dev/null; then
    "${measure[@]}" "$compiler" "$@" "${arguments[@]}"
    note_result compiled
    return
  fi
  fetch_or_compile "${command[@]}" || status=$?
  cat "$work/stdout"
  cat "$work/stderr" >&2
  if [[ $status == 0 && $wants_depfile ]]; then cat "$work/depfile" >"${depfile:-${output%.*}.d}"; fi
  return "$status"
}
