#!/usr/bin/env bash
# Needs a configured build/ with its generated headers.
set -euo pipefail
cd "$(dirname "$0")/.."
sources() { find client daemon kernels proto shm tests -type f -regextype egrep -regex ".*\.($1)" -print0; }

sources 'c|cc|cu|cuh|h|hpp|proto' | xargs -0 clang-format --dry-run --Werror
find scripts tests -name '*.sh' -print0 |
  xargs -0 shellcheck run .ci/run deploy/debian/p* deploy/systemd/create-nvidia-nodes
# The services' workloads need libraries that only their benchmark installs. It lints them itself.
lucene=(/usr/share/java/lucene-core-8*.jar)
class_path=${lucene[0]}:/usr/share/java/gson.jar:/usr/share/java/picocli.jar
find scripts tests -name '*.java' -not -path '*/services/workloads/*' -exec \
  javac -Xlint:all -Werror -encoding UTF-8 -cp "$class_path" -d build/java {} +
# Debian's default clang-tidy also checks system headers, which takes most of its time.
# clang-tidy sees the kernels through the emulator's build of them. For a file that is not in this
# build, it borrows a neighbour's flags.
sources 'c|cc' | xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 -p build --quiet 2>&1 |
  sed '/warnings\? generated/d'
