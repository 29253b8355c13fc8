#!/usr/bin/env bash
# trial.sh [PART...]: boots Debian under QEMU, with no network, once for each part in guest/.
# Needs root, and the packages in build/dist.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
project=$(realpath "$here/../../..")
mkdir -p "$project/build/trial"
cd "$project/build/trial"

# Each part names a script and a kernel. Linux tracks writes from 6.7 on.
parts=(service:6.1 docker:6.1 pods:6.1 tracking:6.1 tracking:6.12)
(($# == 0)) || parts=("$@")

make_base() {
  cmp -s "$here/base_image.sh" base/made-by && return
  echo "Making the base image, with its log in build/trial/base.log"
  rm -rf --one-file-system base
  mkdir base
  unshare --mount "$here/base_image.sh" base >base.log 2>&1
  cp "$here/base_image.sh" base/made-by
}

# An apt repository of all that the packages need beyond a minimal Debian.
make_mirror() {
  mkdir -p apt/partial payload/mirror
  tar -xOf base/debian.tar ./var/lib/dpkg/status >apt/status
  local apt=(apt-get -qq -o Dir::State::status="$PWD/apt/status" -o Dir::Cache::archives="$PWD/apt"
    -o Dir::Cache::pkgcache= -o APT::Sandbox::User=root)
  "${apt[@]}" install --download-only --no-install-recommends systemd-standalone-sysusers \
    "$PWD"/payload/dist/*.deb
  cp apt/*.deb payload/mirror
  (cd payload/mirror && dpkg-scanpackages . >Packages 2>/dev/null)
  echo 'deb [trusted=yes] file:/mnt/mirror ./' >payload/sources.list
}

# The same programs under a later version number.
make_upgrade() {
  dpkg-deb --raw-extract payload/dist/gcoffload_*.deb payload/upgrade
  sed -i 's/^Version: .*/&+upgrade/' payload/upgrade/DEBIAN/control
  dpkg-deb -Znone --build payload/upgrade payload/upgrade.deb >/dev/null
  rm -r payload/upgrade
}

make_app() {
  local jdk=(/usr/lib/jvm/java-17-openjdk-*/bin)
  "${jdk[0]}/jlink" --add-modules java.base --output payload/app/jre
  "${jdk[0]}/javac" -d payload/app/classes "$here/Steady.java"
  cp "$here/Containerfile" payload/app
}

make_payload() {
  rm -rf payload payload.img
  mkdir -p payload/dist
  local version
  version=$(sed -n 's/^CMAKE_PROJECT_VERSION:.*=//p' ../CMakeCache.txt)
  cp ../dist/*_"$version"_*.deb payload/dist
  cp -r "$here/guest" "$project/deploy" ../tests/bin/libgc_mutators \
    "$project/tests/client/bindings/libgc/workload.scm" payload
  ln base/debian.tar payload
  make_app
  make_mirror
  make_upgrade
  chmod -R a+rX payload
  mke2fs -q -t ext4 -d payload payload.img 2G >/dev/null
}

# boot SCRIPT KERNEL. The guest's first serial port is its console, and the second has the results.
# Wide vectors, and the kernel's defences against speculation, are slow to emulate.
boot() {
  local options='root=/dev/vda rw console=ttyS0 panic=-1 quiet mitigations=off'
  local start="mount -r /dev/vdb /mnt && exec /mnt/guest/$1.sh >/dev/ttyS1 2>&1"
  local cores=$(($(nproc) > 1 ? 2 : 1)) kernel=(base/boot/vmlinuz-"$2".*)
  timeout --foreground 1h qemu-system-x86_64 -accel tcg -cpu Nehalem -smp "$cores" -m 4G \
    -nodefaults -nic none -display none -no-reboot -serial "file:$1-$2.console" -serial stdio \
    -drive file=base/root.img,format=raw,if=virtio,snapshot=on \
    -drive file=payload.img,format=raw,if=virtio,readonly=on \
    -kernel "${kernel[0]}" -initrd "${kernel[0]/vmlinuz/initrd.img}" \
    -append "$options systemd.run=\"sh -c '$start'\"" </dev/null |
    sed -u 's/\r$//'
}

make_base
make_payload
: >results.log
for part in "${parts[@]}"; do
  echo "== ${part%:*}, on Linux ${part#*:}"
  boot "${part%:*}" "${part#*:}" | tee -a results.log
done
passed=$(grep -c '^ok ' results.log || true)
unfinished=$((${#parts[@]} - $(grep -c '^done$' results.log || true)))
echo "$passed passed, $unfinished failed"
((unfinished == 0))
