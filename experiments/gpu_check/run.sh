#!/usr/bin/env bash
# Everything that needs a GPU, as three runs of at most eight minutes. It goes on after a failure,
# prints each part's row as it ends, and keeps all that they write in one archive.
#
#   [RUN=1|2|3] [PARTS="NAME..."] [MODELS="..."] [BATCH=N] [OUT=FOLDER] [DEVICE=cpu] run.sh [FOLDER_OF_BINARIES]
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
  "$PART"
  exit
fi

# The runs, the most telling first. Each line is a wave of parts that share the GPU, after its share
# of the run's time. A part that times anything is a wave by itself.
runs=([1]='2 device
           5 op_table portable_kernels golden nccl vendor four_ranks
           3 own_speed'
  [2]='2 random_layouts resnet_layouts large_layouts fashion_mnist
       2 vit_layouts first_step
       3 real_sizes
       1 fp32_speed
       2 prediction'
  [3]='2 ncu_pass
       2 against_eager
       2 variants
       2 tuned_engines
       3 memcheck racecheck')
only_if_asked='8 against_compiled'
run_seconds=${RUN_SECONDS:-$((rehearses ? 1440 : 480))}
most_archive_bytes=$((15 << 20))

refuse() {
  echo "run.sh: $1" >&2
  exit 2
}

all_waves=$(printf '%s\n' "${runs[@]}" "$only_if_asked")
for name in ${PARTS:-}; do
  [[ $name == [a-z]* && "${all_waves//$'\n'/ } " == *" $name "* ]] ||
    refuse "there is no part '$name'; README.md lists them"
done
[[ ${RUN:-} =~ ^[123]?$ ]] || refuse "RUN is '$RUN'; it must be 1, 2 or 3"
[[ -z ${RUN:-} || -z ${PARTS:-} ]] || refuse "give RUN or PARTS, and not both"

out=${OUT:-runs/gpu_check${RUN:+_$RUN}}
mkdir -p "$out" || exit
scratch=$(mktemp -d) || exit
export WORK=$scratch/gpu-check
mkdir "$WORK"

# Leaves out the largest files until the archive is small enough to be sent. The parts that run
# meanwhile change its files, and tar then only warns.
pack() {
  local archive=$scratch/$BASHPID.tar.gz left_out=() largest
  mapfile -t largest < <(cd "$scratch" && find gpu-check -type f -printf '%s %p\n' 2>/dev/null | sort -rn)
  while :; do
    tar -C "$scratch" -czf "$archive" "${left_out[@]}" gpu-check 2>/dev/null
    (($? <= 1)) || return
    (($(wc -c <"$archive") > most_archive_bytes)) || break
    left_out+=("--exclude=${largest[${#left_out[@]}]#* }")
    printf '%s\n' "${left_out[@]#*=}" >"$WORK/too_large.txt"
  done
  mv "$archive" "$out/gpu-check.tar.gz"
}
trap 'pack; rm -rf "$scratch"' EXIT

# PyTorch's wheels bring all of NVIDIA's libraries but the driver.
wheels=$(python3 -c 'import glob, nvidia
print(":".join(lib for top in nvidia.__path__ for lib in sorted(glob.glob(top + "/*/lib"))))' 2>/dev/null)
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${wheels:+$wheels:}/usr/local/cuda/lib64
PATH=$PATH:/usr/local/cuda/bin

# part NAME SECONDS
part() {
  local start=$SECONDS status result=pass
  PART=$1 PART_SECONDS=$2 timeout --kill-after=2 "$2" "$self" "$BIN" >"$WORK/$1.txt" 2>&1 </dev/null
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
}

# run_waves LINES: each wave may take its share of the time that is left, so it also gets what the
# earlier ones have not used. A few seconds are kept to end the last and to pack.
run_waves() {
  local end=$((SECONDS + run_seconds * 39 / 40)) waves=() shares=0 share names name asked seconds
  while read -r share names; do
    asked=
    for name in $names; do
      [[ -n ${PARTS:-} && " $PARTS " != *" $name "* ]] || asked+=" $name"
    done
    [[ -z $asked ]] || { waves+=("$share$asked") && ((shares += share)); }
  done <<<"$1"
  for wave in "${waves[@]}"; do
    read -r share names <<<"$wave"
    seconds=$(((end - SECONDS) * share / shares))
    for name in $names; do part "$name" $((seconds > 0 ? seconds : 1)) & done
    wait
    ((shares -= share))
  done
}

if [[ -n ${PARTS:-} ]]; then
  run_waves "$all_waves"
else
  for run in ${RUN:-1 2 3}; do run_waves "${runs[run]}"; done
fi

echo "All that the parts wrote is in $out/gpu-check.tar.gz."
[[ ! -e $WORK/too_large.txt ]] || echo "It lacks the files that too_large.txt in it names."
! grep -Eq '^\w+ +skipped' "$WORK/table.txt" || echo "Skipped parts have shown nothing."
! grep -Eq '^\w+ +(FAIL|TIMEOUT)' "$WORK/table.txt"
