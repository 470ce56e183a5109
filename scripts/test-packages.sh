#!/usr/bin/env bash
# Usage: test-packages.sh MAJOR PG_CONFIG COMMAND...
#
# Packs the cloudsync of that PostgreSQL, installs each package in a new one, and runs the command
# with CLOUDSYNC_BINDIR set to it.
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
