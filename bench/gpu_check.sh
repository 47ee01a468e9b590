#!/usr/bin/env bash
# Checks and times everything on a machine with an NVIDIA GPU, after: pip install ".[test,cuda]"
#   bench/gpu_check.sh [FOLDER]    writes logs and charts there, and exits 1 if any stage failed
set -uo pipefail
cd "$(dirname "$0")/.."
results=${1:-gpu-results}
mkdir -p "$results"
failed=()

stage() {
  local name=$1
  shift
  echo "== $name (at $SECONDS s)"
  "$@" 2>&1 | tee "$results/$name.log" || failed+=("$name")
}

# With no GPU the tests would be skipped, and seem to pass.
python -c 'import pyconv; print(pyconv.cuda.get_device_properties())' || exit 1

stage tests python -m pytest --quiet -k cuda
# The API tests fail CUDA calls on purpose, which the sanitizer would report.
for tool in memcheck racecheck synccheck; do
  stage "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 \
    python -m pytest --quiet -k "cuda and not test_cuda_api" tests/kernels tests/gpu
done
# These check each result against float64, and that two runs give the same bits, before they time it.
for dtype in float32 bfloat16; do
  stage "layers-$dtype" python -m bench.gpu_layers --dtype "$dtype" --chart "$results/layers-$dtype.png"
done
stage suite python -m bench --device cuda

if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}"
  exit 1
fi
echo "All stages passed."
