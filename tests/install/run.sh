#!/usr/bin/env bash
# Installs a build into a temporary folder, and uses it as a user would, far from the checkout.
#   run.sh Prefix|Package BUILD_FOLDER
set -euo pipefail

build=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_orte_tmpdir_base=$work
root="$work/moved here"

# says STATUS PATTERN COMMAND...
says() {
  local status=0
  "${@:3}" >output 2>&1 || status=$?
  ((status == $1)) && grep -Eq "$2" output && return
  echo "'${*:3}' should end with $1 and say '$2'. It ended with $status:" >&2
  cat output >&2
  exit 1
}

if [[ $1 == Prefix ]]; then
  cmake --install "$build" --prefix "$work/prefix" >/dev/null
  mv prefix "$root"
else
  # dpkg knows nothing of conda's libraries.
  [[ -z ${CONDA_PREFIX:-} ]] && command -v dpkg-shlibdeps file >/dev/null || exit 77
  cpack --config "$build/CPackConfig.cmake" -B "$work"
  says 0 'libhdf5.*libhwy.*openmpi-bin|openmpi-bin.*libhdf5.*libhwy' dpkg-deb --field isotrain_*.deb Depends
  for package in *.deb; do dpkg-deb --extract "$package" unpacked; done
  mv unpacked/usr "$root"
fi
export PATH="$root/bin:$PATH"

job=(--model resnet8 --data fashion-mnist-sample --image-size 12 --batch-size 16 --grain 4 --steps 3
  --eval-samples 20 --device cpu)
says 0 'done: 3 steps' iso-train "${job[@]}" --out one
says 0 'All 2 runs are identical' iso-check "${job[@]}" --layout tp=2,pp=2 --out check
mv output verdict
says 0 'predicted' cat verdict
says 1 'the first from the output' iso-check "${job[@]}" --sums float --layout dp=2 --virtual --rerun --out float
says 0 'dgx-h100' iso-sim --list-clusters
says 0 'wrote' iso-report one check --out report.html
says 0 'All 3 runs are identical' cat report.html

mkdir example
says 0 . cmake -S "$root/share/doc/isotrain/examples/own_model" -B example -DCMAKE_PREFIX_PATH="$root"
says 0 . cmake --build example
ranks() { mpirun --oversubscribe --bind-to none -np "$@"; }
says 0 '9[0-6] of 96 right' ranks 1 example/own-model dp=1 alone.h5
says 0 'right' ranks 4 example/own-model tp=2,pp=2 four.h5
says 0 'identical, bit for bit, in 100 steps' iso-check alone.h5 four.h5
says 2 'own-model: .*tp' ranks 1 example/own-model tp=2 refused.h5

# A plugin that was built must be found. Without a GPU, it or the loader then says what is missing.
if [[ -e $build/bin/libisotrain-cuda.so ]]; then
  says 2 'NVIDIA|no GPU' env CUDA_VISIBLE_DEVICES=-1 iso-train "${job[@]}" --device cuda
fi
