#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."
dump=build/javac.hprof.gz

echo "== A Java service under Shenandoah, natively and under \`gcoffload exec\`"
tests/client/bindings/hotspot/bench/services/services.sh demo

javac -d build/java scripts/JavacHeap.java
javac_heap=(java -Xms512m -cp build/java)
echo
echo "== An unmodified JVM runs javac, with every offloaded mark checked against HotSpot's own"
build/bin/gcoffload exec --engine auto --verify -- \
  "${javac_heap[@]}" -XX:+UseShenandoahGC JavacHeap 3

echo
if [[ ! -s $dump ]]; then
  echo "== Dumping that heap"
  "${javac_heap[@]}" JavacHeap "$dump"
fi
echo "== Three processes collect that heap at once, through a private daemon"
build/bin/gcoffload replay "$dump" --engine auto --processes 3 --cycles 2 --verify

echo
echo "== Unmodified Guile, with every offloaded mark checked against libgc's own"
build/bin/gcoffload exec --engine auto --verify --report build/guile.json -- \
  guile-3.0 --no-auto-compile tests/client/bindings/libgc/workload.scm 200000
cat build/guile.json
