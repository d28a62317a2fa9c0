#!/usr/bin/env bash
# Everything that needs a GPU, within nine minutes. It goes on after a failure, prints each part's
# row as it ends, and keeps all that they write in one archive.
#
#   [OUT=FOLDER] [PARTS="NAME..."] [DEVICE=cpu] run.sh [FOLDER_OF_BINARIES]
#
# On the CPU and over the stand-in it rehearses, with small jobs.
set -uo pipefail
self=$(realpath "$0")
here=$(dirname "$self")
if [[ -z ${1:-${BIN:-}} && -d $here/../../libexec ]]; then BIN=$here/../../bin; fi # in the bundle
BIN=$(realpath "${1:-${BIN:-$here/../../build/bin}}")
source "$here/../common.sh"
source "$here/parts.sh"

if [[ -n ${PART:-} ]]; then
  work=${WORK:-${OUT:-runs/gpu_check}}
  mkdir -p "$work"
  choose_sizes
  "$PART"
  exit
fi

out=${OUT:-runs/gpu_check}
mkdir -p "$out" || exit
scratch=$(mktemp -d) || exit
export WORK=$scratch/gpu-check
mkdir "$WORK"

# The parts that run meanwhile change its files, and tar then only warns.
pack() {
  tar -C "$scratch" -czf "$scratch/$BASHPID.tar.gz" gpu-check 2>/dev/null
  (($? <= 1)) && mv "$scratch/$BASHPID.tar.gz" "$out/gpu-check.tar.gz"
}
trap 'pack; rm -rf "$scratch"' EXIT

# PyTorch's wheels bring all of NVIDIA's libraries but the driver.
wheels=$(python3 -c 'import glob, nvidia
print(":".join(lib for top in nvidia.__path__ for lib in sorted(glob.glob(top + "/*/lib"))))' 2>/dev/null)
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${wheels:+$wheels:}/usr/local/cuda/lib64

# part NAME SECONDS
part() {
  [[ " ${PARTS:-$usual_parts} device " == *" $1 "* ]] || return 0
  local start=$SECONDS status result=pass
  PART=$1 timeout --kill-after=2 $(($2 * patience)) "$self" "$BIN" >"$WORK/$1.txt" 2>&1 </dev/null
  status=$?
  ((status == 0)) || result=FAIL
  ((status != kSkipped)) || result=skipped
  ((status != 124 && status != 137)) || result=TIMEOUT
  if [[ $result == pass ]] && fallback=$(unexpected_fallback "$1"); then
    result=FAIL
    echo "$fallback" >>"$WORK/$1.txt"
  fi
  printf '%-18s%-9s%4d s  %s\n' "$1" $result $((SECONDS - start)) "$(tail -n 1 "$WORK/$1.txt")" |
    tee -a "$WORK/table.txt"
  cp "$WORK/table.txt" "$out/table.txt"
  pack
  [[ $result == pass ]]
}

# The parts that time nothing share the GPU.
checks=(op_table portable_kernels golden nccl real_sizes random_layouts resnet_layouts vit_layouts
  large_layouts four_ranks fashion_mnist first_step memcheck racecheck)
usual_parts="${checks[*]} own_speed prediction against_eager"
patience=1
if part device 30; then
  work=$WORK choose_sizes
  for check in "${checks[@]}"; do
    part "$check" 270 &
    ((!rehearses)) || wait
  done
  wait
  part own_speed 110
  part prediction 50
  part against_eager 70
  part against_compiled 400
fi

echo "All that the parts wrote is in $out/gpu-check.tar.gz."
! grep -Eq '^\w+ +skipped' "$WORK/table.txt" || echo "Skipped parts have shown nothing."
! grep -Eq '^\w+ +(FAIL|TIMEOUT)' "$WORK/table.txt"
