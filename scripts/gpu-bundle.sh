#!/usr/bin/env bash
# Writes build/gpu-bundle: programs, all their libraries, compute-sanitizer, a real heap, a JVM and
# gpu-check.sh as `run`.
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=build/gpu-bundle
payload=$bundle/payload
limit_mib=64

grep -q '^build card_limits:' build/build.ninja ||
  { echo "A GPU bundle needs nvcc, and this build has none." >&2 && exit 1; }
cmake --build build --target gcoffloadd_emulated gpu_bench card_limits

# The toolkit's own, or else conda-forge's build of the same major release.
find_sanitizer() {
  local nvcc release
  nvcc=$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' build/CMakeCache.txt)
  if [[ -x ${nvcc%/bin/nvcc}/compute-sanitizer/compute-sanitizer ]]; then
    echo "${nvcc%/bin/nvcc}/compute-sanitizer"
    return
  fi
  release=$("$nvcc" --version | sed -n 's/.*release \([0-9]*\)\..*/\1/p')
  [[ -d build/sanitizer/compute-sanitizer ]] ||
    micromamba create -qy -p "$PWD/build/sanitizer" -c conda-forge --override-channels \
      "cuda-sanitizer-api=$release" >&2 || return
  echo build/sanitizer/compute-sanitizer
}

# add_libraries FILE LIB. The C library is the host's own, as the driver's must be.
add_libraries() {
  ldd "$1" | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|resolv)\.so/ { print $3 }' |
    xargs -r cp -Lf -t "$2"
}

# add_program PROGRAM BIN LIB
add_program() {
  strip -o "$2/${1##*/}" "$1"
  add_libraries "$1" "$3"
}

# The agent reads libjvm's symbols, so that is the JDK's own file, unstripped.
add_jvm() {
  local jdk
  jdk=$(realpath "$(sed -n 's/^GCOFFLOAD_JAVA:[A-Z]*=//p' build/CMakeCache.txt)")
  jdk=${jdk%/bin/java}
  "$jdk/bin/jlink" --add-modules java.base --no-header-files --no-man-pages \
    --strip-java-debug-attributes --output "$payload/jvm"
  cp "$jdk/lib/server/libjvm.so" "$payload/jvm/lib/server"
  "$payload/jvm/bin/java" -Xshare:dump >/dev/null # as a JDK has, and it changes the heap's layout
  add_libraries "$jdk/lib/server/libjvm.so" "$payload/lib"
  cp -r build/tests/gpu-classes "$payload/classes"
}

rm -rf "$bundle"
mkdir -p "$payload"/{bin,lib}
for program in build/bin/{gcoffloadd,gcoffload} \
  build/tests/bin/{engines_test,gpu_bench,card_limits,gcoffloadd_emulated,libgc_resident}; do
  add_program "$program" "$payload/bin" "$payload/lib"
done
for module in build/lib/libgcoffload-{admin,hotspot,java-launcher,libgc}.so; do
  add_program "$module" "$payload/lib" "$payload/lib"
done
add_jvm
if sanitizer=$(find_sanitizer); then
  mkdir "$payload/sanitizer"
  find -L "$sanitizer" -maxdepth 1 -type f -exec cp -t "$payload/sanitizer" {} +
else
  echo "No compute-sanitizer here, nor micromamba to fetch one: the GPU host must have it." >&2
fi
[[ -s build/javac.hprof.gz ]] || java scripts/JavacHeap.java build/javac.hprof.gz
gzip -dc build/javac.hprof.gz >"$payload/javac.hprof"
# With gzip it would barely fit. The host may lack xz, so that goes along.
tar -C "$payload" -c . | xz -2 -T0 >"$bundle/payload.tar.xz"
rm -r "$payload"
mkdir "$bundle/xz"
add_program "$(command -v xz)" "$bundle/xz" "$bundle/xz"
install scripts/gpu-check.sh "$bundle/run"

size=$(du -sm "$bundle" | cut -f1)
((size < limit_mib)) || { echo "$bundle has $size MiB, over the limit of $limit_mib" >&2 && exit 1; }
echo "$bundle ($size MiB) is ready. Copy it to a GPU host and start its ./run."
