#!/usr/bin/env bash
# fuzz.sh [SECONDS | --brief]: runs each libFuzzer target for that long. With --brief, it makes a
# fixed number of runs from a fixed seed and an empty corpus. Findings are left in build-fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
length=${1:-20}
if ! [[ $length =~ ^([1-9][0-9]*|--brief)$ ]]; then
  echo "fuzz: $length is neither a number of seconds nor --brief" >&2
  exit 2
fi
flags=(-std=c++20 -O1 -g1 -I. '-fsanitize=fuzzer,address,undefined' -fno-sanitize-recover=all)

# fuzz NAME BRIEF_RUNS SOURCE...
fuzz() {
  local name=$1 runs=$2 corpus=build-fuzz/$1.corpus sources limit
  sources=("tests/fuzz/${name}_fuzzer.cc" "${@:3}")
  echo "Fuzzing $name"
  dirname "${sources[@]/#/build-fuzz/}" | xargs mkdir -p "$corpus"
  printf '%s\n' "${sources[@]}" |
    xargs -P "$(nproc)" -I {} clang++ "${flags[@]}" -c {} -o build-fuzz/{}.o
  sources=("${sources[@]/#/build-fuzz/}")
  clang++ "${flags[@]}" "${sources[@]/%/.o}" -latomic -lz -o "build-fuzz/$name"
  limit=(-max_total_time="$length" "$corpus")
  [[ $length != --brief ]] || limit=(-runs="$runs")
  "build-fuzz/$name" -seed=1 -max_len=256 -len_control=0 -timeout=20 -verbosity=0 -print_funcs=0 \
    -print_final_stats=1 -artifact_prefix=build-fuzz/ "${limit[@]}"
}

fuzz config 50000 daemon/config/{config_file,setting_values}.cc
fuzz hand_over 50000 daemon/telemetry/plain_text.cc shm/{hand_over,sockets,status}.cc
fuzz hprof 10000 client/replay/{dump_input,hprof_reader}.cc
fuzz description 1000 shm/{segment,status}.cc kernels/{cycle,model,cpu}/*.cc \
  tests/support/{bounded_heap,engine_collector,random_*,test_heap}.cc
