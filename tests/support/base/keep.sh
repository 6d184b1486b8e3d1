#!/usr/bin/env bash
# Copies a shell, the usual tools and the named folders to /kept, with the libraries that they load.
set -euo pipefail
mkdir -p /kept/{etc,home,opt,root,run,var/tmp,usr/{bin,sbin,lib,lib64,local/lib,local/bin}}
mkdir -m 1777 /kept/tmp
cp -a /bin /sbin /lib* /kept
{
  dpkg --listfiles bash dash coreutils diffutils findutils grep gzip mawk sed tar | grep -E '^(/usr)?/bin/.'
  ls -d /usr/bin/{getconf,getent,ldd} /usr/sbin/ldconfig /usr/lib/os-release \
    /etc/{group,ld.so.conf,os-release,passwd} /etc/ld.so.conf.d/*-gnu.conf /etc/ld.so.conf.d/libc.conf
  find /usr/lib/locale/C.utf8 "$@" ! -type d
} >/listed
grep -E '/(s?bin|libexec)/|\.so$' /listed | { xargs ldd 2>/dev/null || true; } | grep -oP '\s\K/\S+(?= \()' | sort -u >/libraries
xargs realpath </libraries >/targets
cat /listed /libraries /targets | sed -E 's,^/(bin|lib)/,/usr&,' | sort -u |
  tar --create --files-from=- 2>/dev/null | tar --extract --directory=/kept --keep-directory-symlink
ln -s mawk /kept/usr/bin/awk
ldconfig -r /kept
