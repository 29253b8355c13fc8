#!/usr/bin/env bash
# package_life.sh SOURCE SCRATCH: has dpkg take the maintainer scripts through a package's life, in
# a root of its own. The package has the units and no programs, so nothing is started.
set -euxo pipefail
deploy=$1/deploy
cd "$2"
root=$PWD/root
link=$root/etc/systemd/system/multi-user.target.wants/gcoffloadd.service
PATH=$PATH:/usr/sbin:/sbin

# build VERSION SCRIPT...
build() {
  mkdir -p "$1"/{DEBIAN,etc/gcoffload,usr/lib/{systemd/system,sysusers.d}}
  printf '%s\n' 'Package: gcoffload' "Version: $1" 'Architecture: all' 'Maintainer: test' \
    'Description: test' >"$1/DEBIAN/control"
  cp "$deploy/debian/conffiles" "${@:2}" "$1/DEBIAN"
  cp "$deploy/gcoffloadd.conf" "$1/etc/gcoffload"
  cp "$deploy"/systemd/*.service "$1/usr/lib/systemd/system"
  cp "$deploy/systemd/gcoffload.sysusers" "$1/usr/lib/sysusers.d/gcoffload.conf"
  chmod -R u=rwX,go=rX "$1"
  dpkg-deb --root-owner-group --build "$1" "$1.deb"
}
in_root() { dpkg --root="$root" --log=/dev/null --force-script-chrootless --force-not-root "$@"; }
enabled() { [[ -L $link ]]; }
disabled() { [[ ! -L $link ]]; }

build 1 "$deploy"/debian/p*
mkdir -p "$root"/{var/lib/dpkg,run/gcoffload}

in_root --install 1.deb
enabled
grep '^gcoffload-admin:.*:gcoffload$' "$root/etc/group"
in_root --remove gcoffload
in_root --install 1.deb
enabled

rm "$link" # as systemctl disable does
in_root --install 1.deb
disabled
in_root --remove gcoffload
in_root --install 1.deb
disabled

in_root --purge gcoffload
[[ ! -e $root/etc/gcoffload && ! -e $root/run/gcoffload ]]
in_root --install 1.deb
enabled
in_root --purge gcoffload
disabled
