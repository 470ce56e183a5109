#!/usr/bin/env bash
# Usage: private-postgres.sh MAJOR DIR
#
# Makes DIR a private copy of a PostgreSQL installation, with DIR/bin as its bindir. PostgreSQL
# finds its files relative to its programs, so installing into the copy leaves the system's alone.
set -euo pipefail
major=$1
dir=$2

# The parent is usually in /tmp, where another user could have planted it.
mkdir -p "$(dirname "$dir")"
if [ ! -O "$(dirname "$dir")" ]; then
  echo "$(dirname "$dir") belongs to another user; set CLOUDSYNC_WORK to a folder of your own" >&2
  exit 1
fi

system=/usr/lib/postgresql/$major
if [ -x "$dir/bin/postgres" ] && [ ! "$system/bin/postgres" -nt "$dir/bin/postgres" ]; then
  exit 0
fi

rm -rf "$dir"
mkdir -p "$dir"
(cd / && cp -rL --parents "${system#/}" "usr/share/postgresql/$major" usr/include/postgresql "$dir")
ln -s "${system#/}/bin" "$dir/bin"
