#!/usr/bin/env bash
# Makes some packages older than the archive's, so that apt must upgrade them:
#
#   libexpat1   for libexpat1-dev. The upgrade deletes nothing
#   zlib1g      for zlib1g-dev. The upgrade deletes a file, and a folder with a file in it
#   libc6       for libc6-dbg
set -euo pipefail

for package in libexpat1 zlib1g libc6; do
  version=$(dpkg-query --show --showformat='${Version}' "$package")
  # The other packages of the same source have this version too, and depend on it exactly.
  sed -i -E "s/(^Version: |\(= )${version//+/\\+}($|\))/\1$version~old\2/g" /var/lib/dpkg/status
done

mkdir /usr/share/zlib-old
echo old | tee /usr/share/zlib-old/NEWS >/usr/lib/libz-old.txt
printf '%s\n' /usr/lib /usr/lib/libz-old.txt /usr/share/zlib-old /usr/share/zlib-old/NEWS \
  >>"$(echo /var/lib/dpkg/info/zlib1g:*.list)"
apt-get -qq check
