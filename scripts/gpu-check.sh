#!/usr/bin/env bash
# ./run [--rehearse] [FOLDER]: checks and measures the CUDA engine, and writes FOLDER/report.txt.
# --rehearse runs a short form on the emulator, without a GPU. Needs glibc 2.36 or later.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
total_seconds=570
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
LD_LIBRARY_PATH=$here/xz "$here/xz/xz" -T0 -dc "$here/payload.tar.xz" | tar -C "$programs" -x || exit
bin=$programs/bin
javac=$programs/javac.hprof

if [[ ${1:-} == --rehearse || ${1:-} == --cpu ]]; then
  shift
  device=emulator nodes=${NODES:-4096} link_mib=2
  small_map=(16 2000) large_map=(16 2000) small_table=4 large_table=4
  conformance='*LayoutsOfRealVms/Emulated*:*LayoutsOfRealVms/Auto'
  real_heap=(graph "$nodes") replayed=(--shape graph --objects "$nodes")
  mv "$bin/gcoffloadd_emulated" "$bin/gcoffloadd"
else
  device=gpu nodes=${NODES:-$((1 << 26))} link_mib=1024
  small_map=(128 16) large_map=(1024 16) small_table=128 large_table=1024
  conformance='*Conformance*/Gpu*'
  real_heap=("$javac") replayed=("$javac")
  export GCOFFLOAD_TEST_GPU=1
fi
out=${1:-$PWD/gpu-report}
mkdir -p "$out" && : >"$out/report.txt" || exit
failures=0 skipped=0

say() { echo "$*" | tee -a "$out/report.txt"; }
skip() {
  say "SKIPPED $1: $2"
  skipped=$((skipped + 1))
}
fail() {
  say "FAILED  $1: $2"
  failures=$((failures + 1))
}

# step NAME SECONDS LINES COMMAND...: reports the last LINES of its output, which is in NAME.log.
step() {
  local name=$1 seconds=$2 lines=$3 start=$SECONDS left=$((total_seconds - SECONDS)) status
  shift 3
  ((left > 5)) || { skip "$name" "out of time" && return 1; }
  LD_LIBRARY_PATH=$programs/lib:${LD_LIBRARY_PATH:-} \
    timeout -k 2 $((seconds < left ? seconds : left)) "$@" >"$out/$name.log" 2>&1
  status=$?
  case $status in
    0) say "ok      $name ($((SECONDS - start)) s)" ;;
    124) fail "$name" "cut short after $((SECONDS - start)) s" ;;
    *) fail "$name" "status $status" ;;
  esac
  ((status == 0 || lines > 3)) || lines=3
  tail -n "$lines" "$out/$name.log" | cut -c 1-240 | sed 's/^/          /' | tee -a "$out/report.txt"
  return "$status"
}

sanitize() {
  local sanitizer
  sanitizer=$(PATH=$programs/sanitizer:$PATH:/usr/local/cuda/bin command -v compute-sanitizer)
  if [[ -z $sanitizer ]]; then
    skip "$1" "there is no compute-sanitizer"
  elif [[ $device == gpu ]]; then
    # The engine expects some registrations to be refused, and the tests see any other error.
    step "$1" 30 1 "$sanitizer" --tool "$1" --error-exitcode 1 --report-api-errors no \
      "$bin/engines_test" --gtest_filter='*RandomMixedHeaps/Gpu:*LayoutsOfRealVms/Gpu*'
  else
    step "$1" 30 1 "$sanitizer" --version
  fi
}

say "$(date -u +%F), $(nproc) cores of$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)"
say "/dev/shm has $(df -h --output=avail /dev/shm | tail -n 1 | xargs) free"
if [[ $device == gpu ]]; then
  say "GPU: $(nvidia-smi --format=csv,noheader \
    --query-gpu=name,driver_version,memory.total,pcie.link.gen.max,pcie.link.width.max 2>&1)"
  step card 20 9 "$bin/card_limits"
else
  say "A rehearsal on the emulator: nothing here ran on a GPU, and no time here means anything."
fi
step link 40 99 "$bin/gpu_bench" link "$device" "$link_mib"
if grep -q ^REFUSED "$out/link.log" && ! grep -q '^staging a heap on 4 threads' "$out/link.log"; then
  fail link "pinning was refused, and staging was not measured in its place"
fi
step conformance 60 1 "$bin/engines_test" --gtest_filter="$conformance"
if step verify 45 0 "$bin/gcoffload" replay --engine cuda --verify --processes 3 --cycles 3 \
  --dirty 5 --json "${replayed[@]}"; then
  on_gpu=$(grep -o '"engine":"cuda"' "$out/verify.log" | wc -l)
  ((on_gpu == 9)) || fail verify "only $on_gpu of 9 cycles ran on cuda"
fi
java=("$programs/jvm/bin/java" -Xms3g -Xmx3g -cp "$programs/classes")
g1=(-XX:+UseG1GC -XX:+ExplicitGCInvokesConcurrent -XX:+AlwaysTenure)
step verify-g1 30 1 "$bin/gpu_bench" verify "$bin" "${java[@]}" "${g1[@]}" Resident "${small_map[@]}"
for collector in Shenandoah Parallel; do
  step "verify-${collector,}" 30 1 "$bin/gpu_bench" verify "$bin" \
    "${java[@]}" "-XX:+Use${collector}GC" Resident "${small_map[@]}"
done
step verify-libgc 30 1 "$bin/gpu_bench" verify "$bin" "$bin/libgc_resident" "$small_table"
for tool in memcheck racecheck synccheck; do sanitize "$tool"; done

# From here on, what matters most comes first, in case the time runs out.
step runtime-g1 100 99 "$bin/gpu_bench" runtime "$bin" "${java[@]}" "${g1[@]}" Resident "${large_map[@]}"
step runtime-libgc 70 99 "$bin/gpu_bench" runtime "$bin" "$bin/libgc_resident" "$large_table"
step engines-graph 70 99 "$bin/gpu_bench" engines "$bin/gcoffloadd" graph "$nodes"
step engines-real-heap 30 99 "$bin/gpu_bench" engines "$bin/gcoffloadd" "${real_heap[@]}"
step sweep-graph 110 99 "$bin/gpu_bench" sweep "$bin/gcoffloadd" graph "$nodes"
step libgc-graph 45 1 "$bin/gpu_bench" libgc graph "$nodes"
for shape in tree tree-shuffled list list-shuffled; do
  size=$nodes
  [[ $shape == list* ]] && size=$((nodes / 16)) # one core marks a list, whatever the engine
  step "engines-$shape" 60 99 "$bin/gpu_bench" engines "$bin/gcoffloadd" "$shape" "$size"
done

say "$failures failed and $skipped skipped, in $SECONDS s."
((failures == 0 && skipped == 0))
