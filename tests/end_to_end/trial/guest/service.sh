#!/usr/bin/env bash
# A JVM in a hardened unit.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")"/common.sh
source "$(dirname "$0")"/package_life.sh

# start_jvm UNIT [SETTING...]
start_jvm() {
  printf '%s\n' '[Service]' DynamicUser=yes SystemCallFilter=@system-service \
    'ExecStart=java -XX:+UseG1GC -Xmx256m -cp /mnt/app/classes Steady 32' \
    "StandardOutput=file:/run/$1.out" "StandardError=file:/run/$1.err" "Environment=${settings[*]}" \
    Environment=JAVA_TOOL_OPTIONS=-agentpath:/usr/lib/libgcoffload-hotspot.so "${@:2}" \
    >"/etc/systemd/system/$1.service"
  systemctl start "$1"
}

jvm_pid() { systemctl show -P MainPID app; }
jvm_output() { cat /run/app.out; }

doctor_finds_no_problem() { env "${settings[2]}" gcoffload doctor; }

a_jvm_outside_the_group_runs_and_shows_that_it_is_denied() {
  start_jvm stranger
  eventually has_thread "$(systemctl show -P MainPID stranger)" gco:denied
  goes_on cat /run/stranger.out
  fails grep -v '^Picked up JAVA_TOOL_OPTIONS' /run/stranger.err
  systemctl stop stranger
}

a_jvm_with_a_dynamic_user_and_a_system_call_filter_is_served() {
  start_jvm app SupplementaryGroups=gcoffload
  is_served "$(jvm_pid)"
  tenant "$(jvm_pid)" '.uid > 60000 and .fallbacks == {}'
  grep -P '^Seccomp:\t2' "/proc/$(jvm_pid)/status"
}

it_goes_on_after_a_purge() {
  apt-get purge -y gcoffload
  goes_on jvm_output
  fails grep -v '^Picked up JAVA_TOOL_OPTIONS' /run/app.err
}

step apt_installs_the_packages_and_systemd_starts_the_daemon
step doctor_finds_no_problem
step a_jvm_outside_the_group_runs_and_shows_that_it_is_denied
step a_jvm_with_a_dynamic_user_and_a_system_call_filter_is_served
package_life
step it_goes_on_after_a_purge
echo 'done'
