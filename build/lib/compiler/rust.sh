#!/usr/bin/env bash
# Unpacks the toolchain and crates under $CARGO_HOME/packed, and points Cargo at them.
set -euo pipefail
cd "$CARGO_HOME"
cp /in/cargo.toml config.toml

# A standalone installer has a folder for each component, laid out like the prefix.
mkdir installer toolchain locked
tar --extract --no-same-owner --strip-components=1 --directory installer --file packed/toolchain \
  --exclude='*/rust-docs*'
for component in installer/{rustc,cargo,rust-std-*}; do
  if [[ ! -d $component ]]; then
    echo "error: 'rust.toolchain' is no standalone installer of Rust: it lacks ${component#*/}" >&2
    exit 1
  fi
  cp --archive --link --force "$component/." toolchain
done
rm -r installer packed/toolchain
rustc --version

find packed -type f | while read -r crate; do
  tar --extract --no-same-owner --directory locked --file "$crate"
  checksum=$(sha256sum <"$crate")
  echo "{\"files\": {}, \"package\": \"${checksum%% *}\"}" >"locked/${crate#packed/}/.cargo-checksum.json"
done
rm -r packed

while read -r link target; do
  mkdir -p "${link%/*}"
  ln -s "$target" "$link"
  if [[ -d $target ]]; then echo '{"files": {}}' >"$target/.cargo-checksum.json"; fi
done </in/cargo.links
