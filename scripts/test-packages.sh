#!/usr/bin/env bash
# Usage: test-packages.sh MAJOR PG_CONFIG COMMAND...
#
# Packs the cloudsync of that PostgreSQL, installs each package in a new one, and runs the command
# with CLOUDSYNC_BINDIR set to it. Does the same with `cargo pgrx install` from a clone of the last commit.
set -euo pipefail
major=$1
pg_config=$2
shift 2
scripts=$(dirname "$0")
work=$CLOUDSYNC_WORK/packages
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
"$scripts/package.sh" "$pg_config" "$work"

"$scripts/private-postgres.sh" "$major" "$work/from-tarball"
tar --extract --file "$work"/*.tar.gz --directory "$work"
sh "$work"/cloudsync-*/install.sh "$work/from-tarball/bin/pg_config"
CLOUDSYNC_BINDIR=$work/from-tarball/bin "$@"

"$scripts/private-postgres.sh" "$major" "$work/from-deb"
if [ -d "$work/from-deb/usr/lib/postgresql" ]; then
  dpkg-deb --extract "$work"/*.deb "$work/from-deb"
  CLOUDSYNC_BINDIR=$work/from-deb/bin "$@"
else
  echo "Skipped the .deb: this PostgreSQL $major is not Debian's."
fi

"$scripts/private-postgres.sh" "$major" "$work/from-git"
git clone --quiet "file://$(git rev-parse --show-toplevel)" "$work/clone"
# The target folder stays, so that later runs compile no dependency again.
(cd "$work/clone" && CARGO_TARGET_DIR=$CLOUDSYNC_WORK/pgrx-install cargo pgrx install --release --pg-config "$work/from-git/bin/pg_config")
CLOUDSYNC_BINDIR=$work/from-git/bin "$@"
