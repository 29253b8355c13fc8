#!/usr/bin/env bash
# The Containerfile and the Kubernetes files, under Podman, on a host without the packages.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")"/common.sh

gcoffload() { podman exec "$(podman ps -q --filter 'name=-gcoffloadd$')" gcoffload "$@"; }
jvm_pid() { podman inspect -f '{{.State.Pid}}' your-app-java; }
jvm_output() { podman logs your-app-java 2>/dev/null; }

# play FILE. This Podman knows no DaemonSet, whose template a Deployment has too, and by default it
# restarts an init container that has succeeded. With no network there are no ports.
play() {
  sed -Ee 's/^kind: DaemonSet/kind: Deployment/; s/^( *)initContainers:/\1restartPolicy: OnFailure\n&/' \
    -e '/ports:/,+1d' "/mnt/deploy/kubernetes/$1" | podman kube play --network none -
}

podman_builds_an_image_that_has_only_java() { build_app podman; }

the_containerfile_builds() {
  podman build --network none --pull-never -v /mnt/mirror:/mnt/mirror:ro \
    -v /mnt/sources.list:/etc/apt/sources.list:ro \
    -f /mnt/deploy/Containerfile -t localhost/gcoffload /mnt/dist
}

the_pod_starts_before_any_daemon_and_shows_that_it_has_none() {
  play client-pod.yaml
  eventually has_thread "$(jvm_pid)" gco:no_daemon
  goes_on jvm_output
}

it_is_served_once_the_daemon_sets_pod_runs() {
  play daemonset.yaml
  eventually has_thread "$(jvm_pid)" gcoffload
  is_served "$(gcoffload tenants --json | jq '.tenants[0].pid')" # 0 where hostPID is ignored
  goes_on jvm_output
}

step podman_builds_an_image_that_has_only_java
step the_containerfile_builds
step the_pod_starts_before_any_daemon_and_shows_that_it_has_none
step it_is_served_once_the_daemon_sets_pod_runs
echo 'done'
