#!/usr/bin/env bash
# A JVM under Docker, served by the packaged daemon.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")"/common.sh
source "$(dirname "$0")"/package_life.sh

# run_jvm NAME MEMORY JAVA_ARGUMENT..., with the flags of docs/containers.md.
run_jvm() {
  docker run --detach --name "$1" --memory "$2" --user 1000 \
    -v /run/gcoffload:/run/gcoffload:ro --group-add "$(stat -c %g /run/gcoffload)" \
    -v /usr/lib/libgcoffload-hotspot.so:/opt/gcoffload.so:ro \
    -e JAVA_TOOL_OPTIONS=-agentpath:/opt/gcoffload.so localhost/your-app "${@:3}"
}

pid_of() { docker inspect -f '{{.State.Pid}}' "$1"; }
jvm_pid() { pid_of app; }
jvm_output() { docker logs app 2>/dev/null; }

docker_starts_with_an_image_that_has_only_java() {
  mkdir -p /etc/docker
  echo '{"bridge": "none", "iptables": false}' >/etc/docker/daemon.json
  systemctl start docker
  build_app docker
}

a_jvm_that_picks_serial_for_want_of_memory_shows_that_it_declined() {
  docker rm --force app
  run_jvm small 512m Steady 8
  eventually has_thread "$(pid_of small)" gco:declined
  eventually tenant "$(pid_of small)" '.detail | contains("Serial collector is not served")'
  docker rm --force small
}

cgroup_of() { echo "/sys/fs/cgroup$(cut -d: -f3 "/proc/$1/cgroup")"; }
# charged PID KIND, in MiB
charged() { awk -v kind="$2" '$1 == kind {print int($2 / 2^20)}' "$(cgroup_of "$1")/memory.stat"; }

# show_costs WHAT PID
show_costs() {
  echo "     $1: charged $(($(<"$(cgroup_of "$2")/memory.current") >> 20)) MiB" \
    "(shared $(charged "$2" shmem), private $(charged "$2" anon), page tables" \
    "$(charged "$2" pagetables)), resident $(($(ps -o rss= -p "$2") >> 10)) MiB," \
    "oom_score $(<"/proc/$2/oom_score")" >&3
}

the_container_pays_for_its_heap_and_marks() {
  show_costs 'idle daemon' "$(daemon_pid)"
  run_jvm large 2g -XX:+UseG1GC -Xmx1400m Steady 1000
  is_served "$(pid_of large)"
  show_costs 'JVM with 1 GB live' "$(pid_of large)"
  show_costs 'its daemon' "$(daemon_pid)"
  (($(charged "$(pid_of large)" shmem) > 1000 && $(charged "$(daemon_pid)" shmem) == 0))
  docker rm --force large
}

a_jvm_under_default_seccomp_and_a_memory_limit_is_served() {
  run_jvm app 512m -XX:+UseG1GC Steady 32
  is_served "$(jvm_pid)"
  tenant "$(jvm_pid)" '.fallbacks == {}'
  grep -P '^Seccomp:\t2' "/proc/$(jvm_pid)/status"
  [[ $(<"$(cgroup_of "$(jvm_pid)")/memory.max") == $((512 << 20)) ]]
}

step apt_installs_the_packages_and_systemd_starts_the_daemon
step docker_starts_with_an_image_that_has_only_java
step a_jvm_under_default_seccomp_and_a_memory_limit_is_served
package_life
step a_jvm_that_picks_serial_for_want_of_memory_shows_that_it_declined
step the_container_pays_for_its_heap_and_marks
echo 'done'
