#!/usr/bin/env bash
# Usage: setup.sh MAJOR
#
# Installs whatever is missing of the packages, cargo-pgrx and the SQLite device.
set -euo pipefail
cd "$(dirname "$0")/.."
major=$1

pgrx_version=$(sed -n 's/^pgrx = "=\(.*\)"$/\1/p' Cargo.toml)
packages=(build-essential ca-certificates clang curl libclang-dev libssl-dev pkg-config
  postgresql-common shellcheck sudo)
command -v npm >/dev/null || packages+=(nodejs npm)

scripts/install-packages.sh "${packages[@]}"

# private-postgres.sh takes any other version from conda-forge.
if [ -n "$(apt-cache madison "postgresql-server-dev-$major")" ]; then
  scripts/install-packages.sh "postgresql-$major" "postgresql-server-dev-$major" "postgresql-$major-repack"
fi

# Debian's own Rust is too old for pgrx.
if ! command -v cargo >/dev/null; then
  curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
fi

if [ "$(cargo pgrx --version 2>/dev/null)" != "cargo-pgrx $pgrx_version" ]; then
  cargo install --locked --force cargo-pgrx --version "=$pgrx_version"
fi

[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund
