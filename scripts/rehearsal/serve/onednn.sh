#!/usr/bin/env bash
# Runs in a container of Debian 13, and prints the upstream archive of its oneDNN source package.
set -euo pipefail
cd /tmp
apt=(apt-get -qq -oAPT::Sandbox::User=root -oAcquire::Retries=3)
"${apt[@]}" update >&2
# shellcheck disable=SC2016 # apt expands this.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
apt+=(-oDir::Etc::SourceList=/tmp/sources.list -oDir::Etc::SourceParts=-)
"${apt[@]}" update >&2
"${apt[@]}" source --download-only onednn >&2
cat onednn_*.orig.tar.xz
