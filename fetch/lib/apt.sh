#!/usr/bin/env bash
# Runs apt inside the base image:
#
#   apt.sh resolve 'NAMES'...        what each list would download and replace
#   apt.sh download SHA256/FILE...   those files, checked, as a tar on standard output
#   apt.sh tools                     installs what the other fetch stages need
#
# APT_SNAPSHOT, with APT_SUITES, APT_COMPONENTS and APT_KEY, replaces all the base's sources.
# APT_OPTIONS holds more options for apt-get.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive
work=$(mktemp -d)
chmod 755 "$work"
options=(-qq -oAcquire::Retries=5 -oAcquire::http::Timeout=30 -oAPT::Sandbox::User=root)
read -ra overrides <<<"${APT_OPTIONS:-}"
options+=("${overrides[@]}")

cat "${CA_FILE:-/run/secrets/ca}" >"$work/ca.pem" 2>/dev/null || true
if [[ -s $work/ca.pem ]]; then options+=("-oAcquire::https::CAInfo=$work/ca.pem"); fi

use_snapshot() {
  local ID VERSION_CODENAME key suites components suite
  # shellcheck source=/dev/null
  source /etc/os-release
  key=/usr/share/keyrings/$ID-archive-keyring.gpg suites=$VERSION_CODENAME components=main
  if [[ $ID == ubuntu ]]; then
    suites+=" $VERSION_CODENAME-updates $VERSION_CODENAME-security" components+=" universe"
  fi
  if [[ -n ${APT_KEY:-} ]]; then
    base64 -d <<<"$APT_KEY" >"$work/key.gpg"
    key=$work/key.gpg
    if grep -q 'BEGIN PGP' "$key"; then mv "$key" "$work/key.asc" && key=$work/key.asc; fi
  fi
  for suite in ${APT_SUITES:-$suites}; do
    echo "deb [signed-by=$key check-valid-until=no] $APT_SNAPSHOT $suite ${APT_COMPONENTS:-$components}"
  done >"$work/sources.list"
  options+=("-oDir::Etc::SourceList=$work/sources.list" -oDir::Etc::SourceParts=-)
}

update() {
  # A plain base trusts no server. Its own sources give it the certificates, which enter no image.
  if [[ ${APT_SNAPSHOT:-} == https:* && ! -s $work/ca.pem && ! -s /etc/ssl/certs/ca-certificates.crt ]]; then
    apt-get "${options[@]}" update >&2 && apt-get "${options[@]}" install ca-certificates >&2 || exit 100
  fi
  if [[ -n ${APT_SNAPSHOT:-} ]]; then use_snapshot; fi
  apt-get "${options[@]}" --error-on=any update >&2 || exit 100
}

resolve() {
  update
  local list names install=(apt-get "${options[@]}" --no-install-recommends --no-upgrade install)
  # apt would not list a file that the base has kept in its cache.
  mkdir -p "$work/archives/partial"
  install+=("-oDir::Cache::archives=$work/archives")
  for list; do
    read -ra names <<<"$list"
    echo =====
    # Quietly, apt would not say which dependency cannot be met.
    "${install[@]}" --simulate -- "${names[@]}" || { "${install[@]}" -q=1 --simulate -- "${names[@]}" >&2 || exit 1; }
    "${install[@]}" --print-uris -oAcquire::ForceHash=SHA256 -- "${names[@]}"
  done
}

download() {
  local path name version packages=()
  update
  mkdir "$work/debs" && cd "$work/debs"
  for path; do
    IFS=_ read -r name version _ <<<"${path#*/}"
    packages+=("$name=${version//%3a/:}")
  done
  apt-get "${options[@]}" download -- "${packages[@]}" >&2 || exit 1
  for path; do
    if ! sha256sum --check --status <<<"${path/\//  }"; then
      echo "error: ${path#*/} does not have the SHA-256 ${path%/*}" >&2
      exit 1
    fi
    install -D -m 644 "${path#*/}" "$path"
  done
  tar --create "$@"
}

tools() {
  if command -v git >/dev/null && python3 -c 'import pip, ssl' 2>/dev/null; then return; fi
  update
  apt-get "${options[@]}" --no-install-recommends install ca-certificates git python3-pip >/dev/null
}

"$@"
