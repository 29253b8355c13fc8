#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."
dump=build/javac.hprof.gz

javac -d build/java scripts/JavacHeap.java
javac_heap=(java -Xms512m -cp build/java)

echo "== An unmodified JVM runs javac and collects its heap. This is HotSpot's own log."
logged=("${javac_heap[@]}" -XX:+UseG1GC -Xlog:gc+phases::none JavacHeap 4)
echo "Natively:"
"${logged[@]}" | grep 'Mark live objects'
echo "With its marking in a private daemon:"
GCOFFLOAD_ALWAYS=1 build/bin/gcoffload exec --engine auto -- "${logged[@]}" | grep 'Mark live objects'

echo
echo "== The same while it runs, under Shenandoah, with every mark checked against HotSpot's own"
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
