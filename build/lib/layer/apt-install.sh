#!/usr/bin/env bash
# Installs the packages under /in/debs, offline.
set -euo pipefail

DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends -oDpkg::Use-Pty=0 \
  -oDpkg::Options::=--force-unsafe-io -oDpkg::Options::=--force-confold \
  -oDir::Etc::SourceList=/dev/null -oDir::Etc::SourceParts=- install /in/debs/*/*.deb
