#!/usr/bin/env bash
# Usage: build-commit.sh COMMIT PG_CONFIG
#
# Compiles an earlier release from the repository's history, and installs it into that PostgreSQL.
set -euo pipefail
commit=$1
pg_config=$2
cd "$(dirname "$0")/.."
build=$PWD/scripts/build.sh

# It gets a target folder of its own, since every version's library has the same file name.
source=$CLOUDSYNC_WORK/release-$commit
mkdir -p "$source"
git archive "$commit" | tar --extract --directory "$source"
cd "$source"
CARGO_TARGET_DIR=target "$build" debug "$pg_config"
