#!/usr/bin/env bash
# Installs whatever is missing of the packages, cargo-pgrx and the SQLite device.
set -euo pipefail
cd "$(dirname "$0")/.."

pgrx_version=$(sed -n 's/^pgrx = "=\(.*\)"$/\1/p' Cargo.toml)
packages=(build-essential ca-certificates clang curl libclang-dev libssl-dev pkg-config
  postgresql-15 postgresql-server-dev-15 shellcheck sudo)
command -v npm >/dev/null || packages+=(nodejs npm)

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

missing=()
for package in "${packages[@]}"; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
    missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
  as_root apt-get update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y "${missing[@]}"
fi

# Debian's own Rust is too old for pgrx.
if ! command -v cargo >/dev/null; then
  curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
fi

if [ "$(cargo pgrx --version 2>/dev/null)" != "cargo-pgrx $pgrx_version" ]; then
  cargo install --locked --force cargo-pgrx --version "=$pgrx_version"
fi

[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund
