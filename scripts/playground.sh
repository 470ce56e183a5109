#!/usr/bin/env bash
# Usage: playground.sh BINDIR
#
# Runs an empty server of that installation until it is interrupted, and then deletes it. It listens only on a
# socket in a folder that other users cannot enter.
set -euo pipefail
bindir=$1

# PostgreSQL refuses to run as root.
as_server_user=()
[ "$(id -u)" != 0 ] || as_server_user=(setpriv --reuid=postgres --regid=postgres --clear-groups)
cd /
unset "${!PG@}"
dir=$("${as_server_user[@]}" mktemp -d /tmp/cloudsync-playground.XXXXXX)
trap 'rm -rf "$dir"' EXIT
"${as_server_user[@]}" "$bindir/initdb" --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C.UTF-8 "$dir/data" >/dev/null

cat <<END
PostgreSQL runs until you press Ctrl-C, which deletes its data. To reach it from another terminal:

  export PGHOST=$dir

END
"${as_server_user[@]}" "$bindir/postgres" -D "$dir/data" -k "$dir" -c listen_addresses= -c log_min_messages=fatal
