#!/usr/bin/env bash
# Usage: package.sh PG_CONFIG OUT
#
# Packs the cloudsync that is installed in that PostgreSQL as a .deb and a tarball, in folder OUT.
set -euo pipefail
umask 022
pg_config=$1
mkdir -p "$2"
out=$(realpath "$2")
cd "$(dirname "$0")/.."

major=$("$pg_config" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/')
extension=$("$pg_config" --sharedir)/extension
version=$(sed -n "s/^default_version = '\(.*\)'$/\1/p" "$extension/cloudsync.control")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# Fills the folders for the library, the scripts and the docs.
fill() {
  install -D -m 644 -s -t "$1" "$("$pg_config" --pkglibdir)/cloudsync.so"
  install -D -m 644 -t "$2" "$extension"/cloudsync{.control,"--$version.sql"} sql/cloudsync--*--*.sql
  install -D -m 644 -t "$3" README.md CHANGELOG.md CONTRIBUTING.md LICENSE
  install -D -m 644 -t "$3/docs" docs/*
  install -D -m 644 -t "$3/examples" examples/*
}

name=cloudsync-$version-pg$major-linux-$(uname -m)
fill "$stage/$name/lib" "$stage/$name/extension" "$stage/$name"
sed "s/@MAJOR@/$major/" scripts/install.sh >"$stage/$name/install.sh"
chmod +x "$stage/$name/install.sh"
tar --create --gzip --owner=0 --group=0 --file "$out/$name.tar.gz" --directory "$stage" "$name"
echo "$out/$name.tar.gz"

package=postgresql-$major-cloudsync
architecture=$(dpkg --print-architecture)
library=$stage/deb/usr/lib/postgresql/$major/lib
fill "$library" "$stage/deb/usr/share/postgresql/$major/extension" "$stage/deb/usr/share/doc/$package"
mkdir "$stage/debian" "$stage/deb/DEBIAN"
# dpkg-shlibdeps insists on a source tree.
touch "$stage/debian/control"
libraries=$(cd "$stage" && dpkg-shlibdeps --warnings=0 -O "$library/cloudsync.so")
cat >"$stage/deb/DEBIAN/control" <<END
Package: $package
Version: $version
Architecture: $architecture
Maintainer: The cloudsync project
Section: database
Priority: optional
Installed-Size: $(du -sk "$stage/deb" | cut -f1)
Depends: postgresql-$major, ${libraries#shlibs:Depends=}
Description: sync between PostgreSQL and sqlite-sync devices
 Devices download in windows of bounded cost, under row-level security.
END
deb=$out/${package}_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$stage/deb" "$deb" >/dev/null
echo "$deb"
