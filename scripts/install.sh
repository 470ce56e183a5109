#!/bin/sh
# Usage: install.sh [PG_CONFIG]
#
# Installs the tarball that holds this script into a PostgreSQL, by default the one on the PATH.
set -eu
pg_config=${1:-pg_config}
here=$(dirname "$0")

found=$("$pg_config" --version)
case $found in
"PostgreSQL @MAJOR@"[!0-9]*) ;;
*)
  echo "This build is for PostgreSQL @MAJOR@, and $pg_config belongs to $found. Pass the right pg_config." >&2
  exit 1
  ;;
esac

# Unlike cp, install replaces the file, so that running backends keep the library that they have.
install -m 644 "$here/lib/cloudsync.so" "$("$pg_config" --pkglibdir)"
install -m 644 "$here"/extension/* "$("$pg_config" --sharedir)/extension"
echo "Installed. In each database, run CREATE EXTENSION cloudsync, or ALTER EXTENSION cloudsync UPDATE."
