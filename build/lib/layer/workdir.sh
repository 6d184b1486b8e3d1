#!/usr/bin/env bash
# Checks that the image will have its user, and makes its working folder: workdir.sh FOLDER USER
set -euo pipefail
folder=$1 user=${2%%:*} group=
if [[ $2 == *:* ]]; then group=${2#*:}; fi

# require_name DATABASE NAME. A number needs no entry.
require_name() {
  if [[ $2 == *[!0-9]* ]] && ! getent "$1" "$2" >/dev/null; then
    echo "error: 'user' names $2, which is not in the image's /etc/$1. Give a number instead." >&2
    exit 1
  fi
}
require_name passwd "$user"
require_name group "$group"

if [[ ! -d $folder ]]; then
  mkdir -p "$folder"
  chown "$user:${group:-$(id -g "$user" 2>/dev/null || echo 0)}" "$folder"
fi
echo "- - $folder" | bash "$(dirname "$0")/place.sh" /out
