#!/usr/bin/env bash
# Checks and times everything on a machine with an NVIDIA GPU, after: pip install ".[test,cuda]"
#
#   bench/gpu_check.sh [-o FOLDER] [-d DATA] [-y YARDSTICK] [-t SECONDS] [-l] [STAGE...]
#
#   -o  where logs, tables and charts go (runs/gpu); a later run adds to them
#   -d  MNIST, Fashion-MNIST and CIFAR-10, as torchvision keeps them; the stages on real data fail without it
#   -y  a folder with compare.py, parity.py and script.py, to run those too
#   -t  the longest that one stage may take (3600), so that a hung kernel does not stop the others
#   -l  only list the stages
#
# A STAGE is a name or a pattern, such as 'wgmma/*'; all run by default. It exits 1 if any failed.
set -uo pipefail

results=runs/gpu data= yardstick= limit=3600 listing=
while getopts o:d:y:t:l option; do
  case $option in
    o) results=$OPTARG ;;
    d) data=$(realpath -e "$OPTARG") || exit 2 ;;
    y) yardstick=$(realpath -e "$OPTARG") || exit 2 ;;
    t) limit=$OPTARG ;;
    l) listing=1 ;;
    *) sed -n '2,/^set/s/^# \?//p' "$0" && exit 2 ;;
  esac
done
shift $((OPTIND - 1))
wanted=("${@:-*}") results=$(realpath -m "$results") failed=() ran=0
cd "$(dirname "$0")/.."
unset PYCONV_CONV PYCONV_EAGER

stage() {
  local name=$1 pattern
  shift
  for pattern in "${wanted[@]}"; do
    [[ $name == $pattern ]] || continue
    ran=1
    [[ $listing ]] && echo "$name" && return
    echo "== $name (at $SECONDS s)"
    mkdir -p "$(dirname "$results/$name")"
    timeout --verbose --kill-after=10 "$limit" "$@" </dev/null 2>&1 | tee "$results/$name.log" || failed+=("$name")
    return
  done
}

data_stage() {
  if [[ $data ]]; then stage "$@"; else stage "$1" sh -c 'echo "This stage needs the data sets: pass -d DATA"; exit 1'; fi
}

# All that depends on the convolutions' algorithm. $1 is a prefix for the stages' names, and so for their files.
measure() {
  local suite=(python -m bench --device=cuda --output="$results/$1")
  stage "$1parity" python -m bench.gpu_parity
  for group in training bf16 start; do stage "$1$group" "${suite[@]}" "$group"; done
  data_stage "$1epoch" "${suite[@]}" --data="$data" epoch
  data_stage "$1speed-run" python examples/cifar10_fast.py --device=cuda --seeds=5 --data="$data"
  stage "$1targets" python -m bench.gpu_targets "$results/$1"
  [[ $yardstick ]] || return
  local small=(mnist_small mnist_deep fashion lenet5 cifar10) large=(vgg16 resnet18)
  local compare=(python "$yardstick/compare.py" --device=cuda)
  stage "$1yardstick-parity" python "$yardstick/parity.py" --device=cuda "${small[@]}" "${large[@]}"
  stage "$1yardstick-small" "${compare[@]}" --vs-best=2 "${small[@]}"
  stage "$1yardstick-large" "${compare[@]}" --vs-best=1.5 "${large[@]}"
  stage "$1yardstick-small-bf16" "${compare[@]}" --bf16 --vs-best=1.5 "${small[@]}"
  stage "$1yardstick-large-bf16" "${compare[@]}" --bf16 --vs-best=1.1 "${large[@]}"
  for network in mnist_small mnist_deep fashion cifar10; do
    for library in pyconv torch; do
      data_stage "$1yardstick-$network-$library" python "$yardstick/script.py" "$network" "$library" "$data" --device=cuda
    done
  done
}

# The API tests fail CUDA calls on purpose, which the sanitizer would report.
sanitize() {
  for tool in memcheck racecheck synccheck; do
    stage "$1$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 \
      python -m pytest --quiet -k "$2 and not test_cuda_api and not test_cuda_bench" tests/kernels tests/gpu
  done
}

export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
# With no GPU the tests would be skipped, and seem to pass.
major=$(python -c 'import pyconv; print(pyconv.cuda.get_device_capability()[0])') || exit 1

stage machine sh -c 'python -m pyconv info; nvidia-smi; git describe --always --dirty || true'
# Hopper's kernels are tested apart: a fault in one would fail every later test of its process.
stage tests python -m pytest --quiet -k "cuda and not hopper"
measure ""
PYCONV_CONV=implicit_gemm stage mma/tests python -m pytest --quiet -k "cuda and not hopper"
PYCONV_CONV=implicit_gemm stage mma/parity python -m bench.gpu_parity
if ((major == 9)); then
  stage wgmma/tests python -m pytest --quiet -k hopper tests/gpu
  PYCONV_CONV=wgmma stage wgmma/all-tests python -m pytest --quiet -k "cuda and not hopper"
  PYCONV_CONV=wgmma measure wgmma/
  sanitize wgmma/ hopper
  for dtype in float32 float16 bfloat16; do
    stage "wgmma/layers-$dtype" python -m bench.gpu_layers --wgmma --dtype="$dtype" \
      --chart="$results/wgmma/layers-$dtype.png"
  done
fi
if ((major >= 8)); then PYCONV_CONV=scaled_fp16 measure scaled_fp16/; fi
sanitize "" "cuda and not hopper"
# These check each result against float64, and that two runs give the same bits, before they time it.
for dtype in float32 bfloat16; do
  stage "layers-$dtype" python -m bench.gpu_layers --dtype="$dtype" --chart="$results/layers-$dtype.png"
done
for group in inference scripts tasks operations tiny; do
  stage "$group" python -m bench --device=cuda --output="$results" "$group"
done

if ((!ran)); then
  echo "No stage matches ${wanted[*]}; -l lists them." && exit 2
elif ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" && exit 1
fi
[[ $listing ]] || echo "All stages passed. The results are in $results."
