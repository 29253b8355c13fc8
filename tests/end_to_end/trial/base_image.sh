#!/usr/bin/env bash
# base_image.sh FOLDER: makes all of the trial's guest that does not depend on the project.
#   debian.tar        a minimal Debian, which stands in for the debian:12-slim image
#   root.img          the same with systemd, Docker, Podman, Java and Guile: the guest's disk
#   boot/             the guest's kernels
# It needs root, and a mount namespace of its own.
set -euo pipefail
cd "$1"
root=$PWD/root
export DEBIAN_FRONTEND=noninteractive LC_ALL=C

# The host's sources for Debian 12, as "URI SUITE".
# shellcheck disable=SC2016 # these are apt's variables
sources=$(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Origin: Debian' |
  grep -E ' bookworm(-security)?$' | sort -u)

debootstrap --variant=minbase bookworm "$root" "$(sed -n 's/ bookworm$//p' <<<"$sources" | head -1)"
rm -rf "$root"/usr/share/{doc,info,locale}/* "$root"/var/lib/apt/lists/*_*
chroot "$root" apt-get clean
tar -C "$root" -cf debian.tar .

awk '{print "deb", $0, "main"}' <<<"$sources" >"$root/etc/apt/sources.list"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/trial"
mount -t proc proc "$root/proc"
chroot "$root" apt-get update -qq
chroot "$root" apt-get install -y -qq --no-install-recommends apparmor catatonit crun dbus \
  docker.io guile-3.0 jq openjdk-17-jre-headless podman procps systemd-sysv udev \
  linux-image-cloud-amd64 linux-image-6.12-cloud-amd64
chroot "$root" apt-get clean
umount "$root/proc"
# Podman's services only slow each boot.
rm "$root/usr/sbin/policy-rc.d" "$root"/var/lib/apt/lists/*_* \
  "$root"/etc/systemd/system/*.wants/podman*
mv "$root/boot" boot
mke2fs -q -t ext4 -d "$root" root.img 8G
rm -rf --one-file-system "$root"
