# shellcheck shell=bash
# Takes the package through its life under a running JVM, which `jvm_pid` and `jvm_output` show.

daemon_pid() { systemctl show -P MainPID gcoffloadd; }

# survives COMMAND...: that brings a new daemon, which serves the same JVM.
survives() {
  local jvm daemon
  jvm=$(jvm_pid) daemon=$(daemon_pid)
  "$@"
  is_served "$jvm"
  [[ $(daemon_pid) != "$daemon" ]]
  eventually has_thread "$jvm" gcoffload
  goes_on jvm_output
}

it_is_served_after_a_restart() { survives systemctl restart gcoffloadd; }

it_is_served_after_the_daemon_is_killed() { survives kill -KILL "$(daemon_pid)"; }

it_is_served_after_an_upgrade() {
  survives apt_install /mnt/upgrade.deb
  dpkg-query -W gcoffload | grep +upgrade
}

it_goes_on_after_a_removal_and_shows_that_it_has_no_daemon() {
  apt-get remove -y gcoffload libgcoffload0
  fails pgrep -x gcoffloadd
  eventually has_thread "$(jvm_pid)" gco:no_daemon
  goes_on jvm_output
}

it_is_served_after_a_reinstallation() { survives apt_install /mnt/dist/*.deb; }

package_life() {
  step it_is_served_after_a_restart
  step it_is_served_after_the_daemon_is_killed
  step it_is_served_after_an_upgrade
  step it_goes_on_after_a_removal_and_shows_that_it_has_no_daemon
  step it_is_served_after_a_reinstallation
}
