#!/usr/bin/env bash
# Usage: build.sh debug|release PG_CONFIG
#
# Compiles the checkout in the current folder, and installs it into that PostgreSQL. The extension's SQL is
# written by hand, so this needs no cargo-pgrx, which takes longer to compile than the extension does.
set -euo pipefail
umask 022
profile=$1
pg_config=$2

major=$("$pg_config" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/')
export PGRX_PG_CONFIG_PATH=${PGRX_PG_CONFIG_PATH:-$pg_config}
cargo build --profile "${profile/debug/dev}" --no-default-features --features "pg$major"

version=$(cargo pkgid | sed 's/.*[@#]//')
extension=$("$pg_config" --sharedir)/extension
# Unlike cp, install replaces the file, so that running backends keep the library that they have.
install -m 644 "${CARGO_TARGET_DIR:-target}/$profile/libcloudsync.so" "$("$pg_config" --pkglibdir)/cloudsync.so"
install -m 644 sql/cloudsync--*--*.sql "$extension"
cat sql/storage.sql sql/functions.sql >"$extension/cloudsync--$version.sql"
sed "s/@CARGO_VERSION@/$version/" cloudsync.control >"$extension/cloudsync.control"
