# shellcheck shell=bash
# What the scripts share: where things are kept, messages, and installing what is missing.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
project=$(dirname "$scripts")
cache=${IMGBUILD_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/imgbuild-dev}
debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg
mkdir -p "$cache"

say() { echo "${0##*/}: $*" >&2; }
usage() { say "usage: $*" && exit 2; }
lack() { say "$1" && echo "  $2" >&2 && exit 3; }

# need PROGRAM PACKAGE: installs the package if root may, and otherwise says so.
need() { command -v "$1" >/dev/null || install_package "$2"; }

may_install() { [[ $EUID == 0 ]] && command -v apt-get >/dev/null; }

# install_package PACKAGE...
install_package() {
  may_install || lack "$* is not installed." "Install it, for example with: sudo apt-get install $*"
  say "installing $*"
  apt-get -qq update >/dev/null 2>&1 || true # Someone else's broken source must not stop us.
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
}

# The Debian mirror that this machine's apt uses.
debian_mirror() {
  command -v apt-get >/dev/null || return 1
  # shellcheck disable=SC2016 # apt expands this.
  local ask=(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian') mirror
  mirror=$("${ask[@]}" | head -n 1)
  if [[ -z $mirror ]]; then
    apt-get -qq update >/dev/null 2>&1 || true
    mirror=$("${ask[@]}" | head -n 1)
  fi
  if [[ -z $mirror ]] && grep -qsx ID=debian /etc/os-release; then
    # The labels come from the package lists, which only root can download.
    ask[4]="Release: $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)"
    mirror=$("${ask[@]}" --no-release-info 'Component: main' | head -n 1)
  fi
  [[ -n $mirror ]] && echo "$mirror"
}

# download_debs FOLDER MIRROR SUITE ARGUMENT...: runs apt-get there as if nothing were installed.
# This machine's own sources and lists are left alone.
download_debs() {
  local work=$1
  mkdir -p "$work/lists/partial" "$work/partial"
  : >"$work/status"
  echo "deb [signed-by=$debian_keyring] $2 $3 main" >"$work/sources.list"
  local apt=(apt-get -qq -oDir::Etc::SourceList="$work/sources.list" -oDir::Etc::SourceParts=-
    -oDir::State::Lists="$work/lists" -oDir::State::status="$work/status" -oDir::Cache="$work"
    -oDir::Cache::archives="$work" -oAPT::Sandbox::User=root -oAcquire::Retries=3)
  if [[ ${DEB_ARCH:-} ]]; then apt+=("-oAPT::Architecture=$DEB_ARCH" "-oAPT::Architectures=$DEB_ARCH"); fi
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" "${@:4}") >&2
}

# unpack_debs FOLDER MIRROR SUITE PACKAGE...: the files of some packages, without their dependencies.
unpack_debs() {
  local work package
  work=$(mktemp -d "$cache/unpack.XXXXXX")
  download_debs "$work" "$2" "$3" download "${@:4}"
  for package in "$work"/*.deb; do dpkg -x "$package" "$work/root"; done
  mv -T "$work/root" "$1"
  rm -rf "$work"
}

# Puts this checkout's imgbuild and the pinned development tools on PATH.
use_venv() {
  local venv=$project/.venv wanted python is_recent='import sys; assert sys.version_info >= (3, 11)'
  wanted=$(cat "$project/pyproject.toml" "$project/requirements-dev.txt" | sha256sum)
  if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
    say "installing imgbuild and its development tools into .venv"
    # A distribution's Python is an optimised build. One from pyenv, say, is a fifth slower.
    python=${PYTHON:-/usr/bin/python3}
    [[ ${PYTHON:-} ]] || "$python" -c "$is_recent; import ensurepip" 2>/dev/null || python=python3
    "$python" -c "$is_recent" 2>/dev/null ||
      lack "$python is missing or older than 3.11." "Name a newer one in PYTHON."
    "$python" -c 'import ensurepip' 2>/dev/null || install_package python3-venv
    "$python" -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --quiet --no-compile -r "$project/requirements-dev.txt" -e "$project" >&2
    echo "$wanted" >"$venv/installed"
  fi
  unset PYTHONDONTWRITEBYTECODE # Each module is compiled when it is first imported, and only then.
  export PATH=$venv/bin:$PATH PYTHONPATH=$project # The scripts import one another from the top.
}

# with_engine "$@": runs the calling script again under scripts/with-engine, if no Docker answers.
with_engine() {
  docker version &>/dev/null || exec "$scripts/with-engine" "$0" "$@"
}
