#!/usr/bin/env bash
# Usage: setup-tests.sh MAJOR
#
# Installs whatever is missing of the tools that only the tests and the linters need.
set -euo pipefail
cd "$(dirname "$0")/.."
major=$1

packages=(libssl-dev pgbouncer pkg-config shellcheck sudo)
[ -z "$(apt-cache madison "postgresql-$major-repack")" ] || packages+=("postgresql-$major-repack")
scripts/install-packages.sh "${packages[@]}"

pgrx_version=$(sed -n 's/^pgrx = "=\(.*\)"$/\1/p' Cargo.toml)
if [ "$(cargo pgrx --version 2>/dev/null)" != "cargo-pgrx $pgrx_version" ]; then
  echo "Compiling cargo-pgrx, which runs the tests inside the server. This takes a few minutes."
  # It mostly waits for cargo, so optimising it would cost more time than it saves.
  cargo install --debug --locked --force cargo-pgrx --version "=$pgrx_version"
fi
