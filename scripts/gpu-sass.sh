#!/usr/bin/env bash
# gpu-sass.sh NVCC FOLDER FILE: prints the machine code of the kernels in FILE. It uses the toolkit's
# cuobjdump, or else installs conda-forge's in FOLDER. With neither, it exits with 77.
set -euo pipefail
PATH=${1%/*}:$2/bin:$PATH
if ! command -v cuobjdump >/dev/null || ! command -v nvdisasm >/dev/null; then
  command -v micromamba >/dev/null || { echo "No cuobjdump, nor micromamba to fetch it." >&2 && exit 77; }
  release=$("$1" --version | sed -n 's/.*release \([0-9]*\)\..*/\1/p')
  micromamba create -qy -p "$2" -c conda-forge --override-channels \
    "cuda-cuobjdump=$release" "cuda-nvdisasm=$release" >&2
fi
exec cuobjdump -sass "$3"
