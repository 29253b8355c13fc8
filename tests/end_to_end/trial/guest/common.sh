# shellcheck shell=bash
# What the guest's scripts share. Each is a list of steps, and ends at the first that fails.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive HOME=/root
cd /tmp
exec 3>&1 # for figures, as a step's output is shown only if it fails

# Every collection is offloaded and verified, and an emulated daemon is waited for.
# shellcheck disable=SC2034 # for the scripts that include this
settings=(GCOFFLOAD_VERIFY=1 GCOFFLOAD_ALWAYS=1 GCOFFLOAD_STALL_MS=30000)

# step FUNCTION
step() {
  local start=$SECONDS status
  set +e
  (set -ex && "$1") >step.log 2>&1
  status=$?
  set -e
  if ((status == 0)); then
    echo "ok   ${1//_/ } ($((SECONDS - start)) s)"
    return
  fi
  echo "FAIL ${1//_/ }"
  tail -n 60 step.log
  journalctl --no-pager -n 40
  exit 1
}

# eventually COMMAND...
eventually() {
  local end=$((SECONDS + 180))
  until "$@"; do
    ((SECONDS < end)) || return 1
    sleep 2
  done
}

fails() { ! "$@"; }

apt_install() { apt-get install -y --no-install-recommends "$@"; }

apt_installs_the_packages_and_systemd_starts_the_daemon() {
  cp /mnt/sources.list /etc/apt
  apt-get update
  apt_install /mnt/dist/*.deb
  systemctl is-active gcoffloadd
}

# tenant PID CONDITION: the daemon lists that process, and the jq expression holds for it.
tenant() {
  gcoffload tenants --json | jq -e --argjson pid "$1" ".tenants[] | select(.pid == \$pid) | $2"
}

# is_served PID: the daemon marks three more of its collections. A lost mark would be in `detail`.
is_served() {
  local cycles
  eventually tenant "$1" .cycles
  cycles=$(tenant "$1" .cycles)
  eventually tenant "$1" ".cycles >= $cycles + 3"
  tenant "$1" '.detail == ""'
}

# prints LINE COMMAND...
prints() { "${@:2}" | grep -x "$1"; }

# has_thread PID NAME
has_thread() { prints "$2" ps -L -o comm= -p "$1"; }

# goes_on COMMAND...: the command shows Steady's output, which gains three rounds and nothing else.
goes_on() {
  local round
  round=$("$@" | tail -n 1)
  eventually prints "$((round + 3))" "$@"
  "$@" | fails grep -vx '[0-9]*'
}

# build_app docker|podman
build_app() {
  systemctl start dbus # through which they ask systemd for cgroups
  "$1" import /mnt/debian.tar docker.io/library/debian:12-slim
  "$1" build -f /mnt/app/Containerfile -t localhost/your-app /mnt/app
}
