#!/usr/bin/env bash
# Usage: assert-postgres.sh MAJOR DIR
#
# Builds PostgreSQL with assertions and memory clobbering, and installs it with DIR/bin as its bindir.
# The source is the upstream tarball of apt's source package. Debian's patches are left out, since
# they make `make install` write into the system's folders whatever the prefix.
set -euo pipefail
major=$1
dir=$2

complete=$dir/complete
[ -e "$complete" ] && exit 0
"$(dirname "$0")/install-packages.sh" bison bzip2 flex libicu-dev liblz4-dev libxml2-dev zlib1g-dev
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
cd "$build"

# A private apt configuration asks the system's repositories for sources, and changes nothing else.
# Any minor release will do, and not every mirror keeps the sources of security updates.
mkdir -p lists/partial sources
# shellcheck disable=SC2016 # The variables are apt's.
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' |
  grep -E 'debian|postgresql' | grep -v -- -security | sort -u >sources/source.list
apt=(apt-get -q -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$build/sources"
  -o "Dir::State::Lists=$build/lists" -o "Dir::Cache=$build" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" source --download-only "postgresql-$major"
tar --extract --file postgresql-*.orig.tar.bz2 --strip-components=1

echo "Building PostgreSQL $major with assertions. This takes about five minutes on two cores."
./configure --quiet --prefix="$dir" --enable-cassert --with-icu --with-libxml --with-lz4 \
  --without-readline CFLAGS=-O1
# PostgreSQL's makefiles generate their headers only at the top level of make.
for folder in . contrib/{auto_explain,citext,pg_stat_statements}; do
  MAKELEVEL=0 MAKEFLAGS='' make --silent --jobs="$(nproc)" --directory="$folder" install
done
touch "$complete"
