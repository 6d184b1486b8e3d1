#!/usr/bin/env bash
# Prints the paths that a build's files depend on, and that the image may lack: build-paths.sh FOLDER
#
# It runs while the build's tree and tools are still there. A path that is missing here too, such as
# a link to a volume, was meant for the container. composition.awk looks up the others in the image.
set -euo pipefail
export LC_ALL=C
out=$1
cd "$out"

# What may stand before a path, and what may be in one.
before_path='(^|[^[:alnum:]_./})~*-]|-[IL])'
path_characters='[[:alnum:]_.+@/-]+'

# print_need FILE PATH
print_need() { printf 'needs\0%s\0%s\0' "$1" "$2"; }

print_links() {
  local link target
  while IFS= read -rd '' link && IFS= read -rd '' target; do
    if [[ $target != /* ]]; then
      [[ -e $out$link ]] || target=$(realpath -ms "${link%/*}/$target")
    fi
    if [[ $target != /* || -e $target || $target/ == @("$out"|/src|/deps)/* ]]; then print_need "$link" "$link"; fi
  done < <(find . -type l -printf '/%P\0%l\0')
}

print_interpreters() {
  local file line words
  while IFS= read -rd '' file; do
    IFS= read -r -n 256 line <"$out$file" || true
    [[ $line == '#!'* ]] || continue
    read -ra words <<<"${line#??}"
    if [[ ${words[0]:-} == /* && -e ${words[0]} ]]; then print_need "$file" "${words[0]}"; fi
    if [[ ${words[0]:-} == */env && ${words[1]:-} != */* ]] && type -P -- "${words[1]:-}" >/dev/null; then
      printf 'runs\0%s\0%s\0' "$file" "${words[1]}"
    fi
  done < <(find . -name '*-packages' -prune -o -type f -perm -100 -path '*bin/*' -printf '/%P\0')
}

# Whether a program acts on the paths in a file. In other files they are mostly a record of the
# build, such as debug information.
is_settings_or_script() {
  case $1 in
  *.pth | *.egg-link | */__editable__*) return 0 ;;
  *-packages/* | */CMakeFiles/* | */config.status | */libtool) return 1 ;;
  *.pc | *[Cc]onfig.cmake | *[Tt]argets*.cmake) return 0 ;;
  *) [[ $1 == /etc/* || -x $out$1 ]] && grep -qI . "$out$1" ;;
  esac
}

# Prints each file with each path in it that matches a pattern.
files_and_paths_matching() {
  { grep -raozZE "$1" --exclude='*.pyc' --exclude-dir={imgbuild,man,doc,info,CMakeFiles} . || (($? == 1)); } |
    sed -z 'n; s|^[^/]*||; s|["'\'']$||'
}

# PREFIX=$OUT/usr, where DESTDIR=$OUT was meant, leaves this folder's name in the files.
print_paths_in_output_folder() {
  local file path
  while IFS= read -rd '' file && IFS= read -rd '' path; do
    [[ $path =~ ^"$out"(/[^/]+){0,2} && -e ${BASH_REMATCH[0]} ]] || continue
    if [[ $path/ == */include/* || $path == *.@(c|cc|cpp|cu|h|hpp) ]]; then
      is_settings_or_script "${file#.}" || continue
    fi
    print_need "${file#.}" "$path"
  done < <(files_and_paths_matching "$before_path$out/$path_characters")
  while IFS= read -rd '' file; do
    print_need "${file#.}" "$out"
  done < <(grep -rlxZE --include='*.pc' "prefix=$out/?" .)
}

print_paths_in_sources() {
  local file path
  while IFS= read -rd '' file; do
    is_settings_or_script "$file" || continue
    while read -r path; do
      if [[ -e $path ]]; then print_need "$file" "$path"; fi
    done < <(grep -av '^\s*#' "$out$file" | grep -aoE "$before_path/(src|deps)/$path_characters" | sed 's|^[^/]*||')
  done < <(grep -rlIZE "$before_path/(src|deps)/" . | sed -z 's|^\.||')
  # A string that is the name of a data file, and nothing else, is there to be opened.
  while IFS= read -rd '' file && IFS= read -rd '' path; do
    if [[ -f $path && $path != */CMake*.txt ]]; then print_need "${file#.}" "$path"; fi
  done < <(files_and_paths_matching "(^|[\"'])/(src|deps)/$path_characters\\.(bin|cfg|conf|csv|dat|ini|json|txt|ya?ml)([\"']|\$)")
}

print_links
print_interpreters
print_paths_in_output_folder
print_paths_in_sources
if [[ -f /notes/misplaced ]]; then cat /notes/misplaced; fi
