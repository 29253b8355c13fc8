#!/usr/bin/env bash
# Compiles and starts the harness. `./run bench services` installs and builds what it needs.
set -euo pipefail
here=tests/client/bindings/hotspot/bench/services
cd "$(dirname "$0")/../../../../../.."

jdks=(/usr/lib/jvm/java-17-openjdk-*)
class_path=build/java/services:/usr/share/java/gson.jar:/usr/share/java/picocli.jar
"${jdks[0]}/bin/javac" -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -cp "$class_path" \
  -d build/java/services "$here"/harness/*.java "$here"/load/*.java
# The harness should take little from the cores that it measures.
exec "${jdks[0]}/bin/java" -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dfile.encoding=UTF-8 \
  -cp "$class_path" ServicesBench "$@"
