#!/usr/bin/env bash
# Usage: setup.sh MAJOR
#
# Installs whatever is missing of what it takes to build the extension and to run it with a device.
set -euo pipefail
cd "$(dirname "$0")/.."
major=$1

if [ ! -d target ]; then
  cat <<END
This first run installs whatever is missing of:
  with apt     a C compiler, clang, Node.js, and PostgreSQL $major with its headers
  with rustup  Rust, in your home folder
  with npm     the SQLite device and the linters, in node_modules
It then compiles the extension. On two cores the demo takes four to five minutes in all.
END
fi

packages=(build-essential ca-certificates clang curl libclang-dev postgresql-common)
command -v npm >/dev/null || packages+=(nodejs npm)
scripts/install-packages.sh "${packages[@]}"

# private-postgres.sh takes any other version from conda-forge.
if [ -n "$(apt-cache madison "postgresql-server-dev-$major")" ]; then
  scripts/install-packages.sh "postgresql-$major" "postgresql-server-dev-$major"
fi

# Debian's own Rust is too old for pgrx.
if ! command -v cargo >/dev/null; then
  curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
fi

[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund
