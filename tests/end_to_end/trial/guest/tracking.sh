#!/usr/bin/env bash
# `exec --concurrent` must be right where the kernel tracks writes, and off where it does not.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")"/common.sh

if dpkg --compare-versions "$(uname -r)" ge 6.7; then
  mode=on level=ok expected='.concurrent > 0 and .stopped.no_tracking == null'
else
  mode=off level=note expected='.concurrent == 0 and .stopped.no_tracking == .collections'
fi

doctor_says_whether_writes_are_tracked() {
  env "${settings[2]}" gcoffload doctor --json |
    jq -e ".findings[] | select(.check == \"tracking\") | .level == \"$level\""
}

# runs_as_natively PROGRAM...
runs_as_natively() {
  "$@" >native
  env "${settings[@]}" gcoffload exec --concurrent --verify --report report.json -- "$@" >offloaded
  cmp native offloaded
  jq -cM '{collections, offloaded, concurrent, verified, lost_marks, stopped}' report.json >&3
  jq -e ".verified > 0 and .lost_marks == 0 and $expected" report.json
}

threads_that_change_an_old_heap_lose_nothing() { runs_as_natively /mnt/libgc_mutators briefly; }

guile_loses_nothing() { runs_as_natively guile-3.0 --no-auto-compile /mnt/workload.scm 50000; }

echo "Tracking must be $mode on $(uname -r)"
step apt_installs_the_packages_and_systemd_starts_the_daemon
step doctor_says_whether_writes_are_tracked
step threads_that_change_an_old_heap_lose_nothing
step guile_loses_nothing
echo 'done'
