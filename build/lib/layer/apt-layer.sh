#!/usr/bin/env bash
# Installs the packages under /in/debs, and makes a layer of the result: apt-layer.sh FOLDER
#
# The paths that the install changes are copied to FOLDER/files, and those that it deletes are listed
# in FOLDER/deleted. The layer of an install differs between Docker's two stores; a copy of its files
# does not.
set -euo pipefail
here=$(dirname "$0")
files=$1/files
work=$(mktemp -d)

sorted() { LC_ALL=C sort -zu; }
only_in_first() { LC_ALL=C comm -z -23 "$@"; }

# Runs `find` with an expression over the system's own paths.
find_in_system() {
  find / -xdev \( -path /in -o -path /imgbuild -o -path /tmp -o -path /var/tmp -o -path /run \
    -o -path /proc -o -path /sys -o -path /dev -o -path /var/cache/apt -o -path /var/lib/apt/lists \
    -o -path /etc/hosts -o -path /etc/resolv.conf -o -path /etc/hostname \) -prune -o ! -path / "$@"
}

# paths [FIND-TEST...] lists the system's paths.
# A folder ends in a slash, so one that becomes a link or a file counts as deleted.
paths() { find_in_system "$@" \( -type d -printf '/%P/\0' -o -printf '/%P\0' \) | sorted; }

print_folders=(-type d -printf '%m %U:%G %P\0')

# Copies the changed paths into the layer, with the folders above them so that those keep their modes.
copy_changes() {
  local attributes=(--xattrs --xattrs-include=security.capability --numeric-owner)
  sed -z -n 's|^/||; s|/$||; :up; p; s|/[^/]*$||; t up' "$work/changed" | sorted |
    tar --create "${attributes[@]}" --directory / --no-recursion --null --files-from - |
    tar --extract "${attributes[@]}" --preserve-permissions --directory "$files"
}

is_private_key() {
  [[ $1 == /@(etc|home|root|var)/* && -f $1 ]] && grep -qsx -- '-----BEGIN .*PRIVATE KEY-----' "$1"
}

# Removes private keys and the files of per-run-files.txt from the layer, if a package's script wrote
# them. A file that a package ships always stays.
remove_per_run_files() {
  local path pattern patterns keys=()
  mapfile -t patterns < <(grep '^/' "$here/per-run-files.txt")
  cat /var/lib/dpkg/info/*.list | tr '\n' '\0' | sorted >"$work/shipped"
  while IFS= read -rd '' path; do
    if is_private_key "$path"; then
      rm "$files$path"
      [[ -L $path ]] || keys+=("$path")
    fi
    for pattern in "${patterns[@]}"; do
      # shellcheck disable=SC2053 # It is a pattern.
      if [[ $path == $pattern && $path != */ ]]; then rm -f "$files$path"; fi
    done
  done < <(only_in_first "$work/changed" "$work/shipped")
  if ((${#keys[@]})); then
    echo "imgbuild: note: private keys that apt packages generated are left out of the image:" \
      "${keys[*]}. Mount or generate them when the container starts"
  fi
}

# Empties /etc/machine-id, which tells systemd to make an ID at boot, and removes paths named by it.
clear_machine_id() {
  local id
  [[ -s $files/etc/machine-id && ! -L $files/etc/machine-id ]] || return 0
  id=$(<"$files/etc/machine-id")
  find "$files" -name "$id" -prune -exec rm -r {} +
  : >"$files/etc/machine-id"
}

# Sets the day of each new password from SOURCE_DATE_EPOCH, which not every tool does by itself.
fix_shadow_dates() {
  [[ -f $files/etc/shadow ]] || return 0
  awk -F: -v OFS=: -v day=$((SOURCE_DATE_EPOCH / 86400)) \
    'FILENAME == ARGV[1] { before[$1] = $3; next } $3 != before[$1] && $3 > day { $3 = day } 1' \
    "$work/shadow" /etc/shadow >"$files/etc/shadow"
}

# Removes the empty folders that the base has already, with the same mode and owner. Docker's classic
# store sometimes leaves such a folder out, which would give the layer a second hash.
remove_unchanged_folders() {
  find "$files" -mindepth 1 "${print_folders[@]}" | sorted | LC_ALL=C comm -z -12 - "$work/folders" |
    cut -z -d ' ' -f 3- | LC_ALL=C sort -z --reverse |
    (cd "$files" && xargs -0 --no-run-if-empty rmdir --ignore-fail-on-non-empty --)
}

cp /etc/shadow "$work/shadow" 2>/dev/null || : >"$work/shadow"
paths >"$work/before"
find_in_system "${print_folders[@]}" | sorted >"$work/folders"
touch "$work/started"
sleep 0.05 # File times move in ticks, so wait until a new file's time must be later.
bash "$here/apt-install.sh"
paths >"$work/after"
{ paths -cnewer "$work/started" && only_in_first "$work/after" "$work/before"; } | sorted >"$work/changed"

mkdir -p "$files"
only_in_first "$work/before" "$work/after" | sed -z 's|/$||' >"$1/deleted"
copy_changes
remove_per_run_files
clear_machine_id
fix_shadow_dates
remove_unchanged_folders
rm -r "$work"
