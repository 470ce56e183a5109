#!/usr/bin/env bash
# Usage: private-postgres.sh MAJOR DIR
#
# Makes DIR a private installation of PostgreSQL, with DIR/bin as its bindir: a copy of the system's
# if it has that version, or else conda-forge's. Installing into it leaves the system's alone.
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
# Written last, so that an interrupted run starts over.
complete=$dir/complete
if [ -e "$complete" ] && [ ! "$system/bin" -nt "$complete" ]; then
  exit 0
fi
rm -rf "$dir"

if [ -x "$system/bin/postgres" ] && [ -d "/usr/include/postgresql/$major/server" ]; then
  # PostgreSQL finds its files relative to its programs.
  mkdir -p "$dir"
  (cd / && cp -rL --parents "${system#/}" "usr/share/postgresql/$major" usr/include/postgresql "$dir")
  ln -s "${system#/}/bin" "$dir/bin"
elif command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "postgresql=$major"
  # Its headers were configured for an older C library, which still had this one.
  echo '#include <locale.h>' >"$("$dir/bin/pg_config" --includedir-server)/xlocale.h"
else
  echo "apt has no PostgreSQL $major. Install micromamba, or add the PostgreSQL project's apt repository." >&2
  exit 1
fi
touch "$complete"
