#!/usr/bin/env bash
# isotrain against PyTorch and against itself, by turns, on the CPU.
#   [ROUNDS=N] [MODE="eager compiled onednn"] [PARTS="..."] [PYTHON=...] [BEFORE=ISO-TRAIN] [OUT=FOLDER] run.sh [WORKLOAD...]
#
# A workload is MODEL:PIXELS:CLASSES:BATCH:GRAIN:STEPS, and IMPORTED lists those of the part "imported".
# The peer's modes that MODE lists are tried, and the fastest is kept.
# BEFORE names the binary of another release, to be run beside them.
set -euo pipefail
source "$(dirname "$0")/../common.sh"

here=$root/experiments/speed
out=${OUT:-runs/speed}
rounds=${ROUNDS:-5}
parts=${PARTS:-workloads imported twins slices threads ranks scaling input gemm}
modes=${MODE:-eager compiled onednn}
workloads=("$@")
(($# > 0)) || workloads=(resnet20:32:10:128:32:7 resnet50:32:10:128:32:4 resnet50:224:1000:16:8:3
  vit_tiny_patch4_32:32:10:64:32:3 vit_base_patch16_224:224:1000:8:4:2)
read -ra imported <<<"${IMPORTED:-convnext_tiny:224:1000:8:32:3 mobilenetv3_large_100:224:1000:16:32:4 \
  efficientnet_b0:224:1000:16:32:3 regnety_016:224:1000:16:32:3 densenet121:224:1000:8:32:3 \
  swin_tiny_patch4_window7_224:224:1000:8:32:3 eva02_small_patch14_224:224:1000:8:32:3 gpt2:512:50257:2:32:2}"

refuse() {
  echo "run.sh: $*" >&2
  exit 2
}
for workload in "${workloads[@]}" "${imported[@]}"; do
  [[ $workload =~ ^[a-z0-9_]+(:[1-9][0-9]*){5}$ && $workload != *:1 ]] ||
    refuse "$workload is not MODEL:PIXELS:CLASSES:BATCH:GRAIN:STEPS, with at least 2 steps"
done
for part in $parts; do
  [[ $part =~ ^(workloads|imported|twins|slices|threads|ranks|scaling|input|gemm)$ ]] ||
    refuse "PARTS has $part; it takes workloads, imported, twins, slices, threads, ranks, scaling, input and gemm"
done
for mode in $modes; do
  [[ $mode =~ ^(eager|compiled|onednn)$ ]] || refuse "MODE has $mode; it takes eager, compiled and onednn"
done
export PYTHONPATH=$root/build/python
mkdir -p "$out/models"

python=${PYTHON:-$out/venv/bin/python}
if [[ -z ${PYTHON:-} ]] && ! "$python" -c 'import timm, transformers' 2>/dev/null; then
  echo "Installing PyTorch, timm and transformers into $out/venv (PYTHON names an interpreter that has them)"
  python3 -m venv "$out/venv"
  "$python" -m pip install --quiet torch timm transformers
fi

# record VARIANT MEASURE VALUE, of the current workload and round.
record() { echo "$name $round $*" >>"$out/figures.txt"; }

# choose WORKLOAD
choose() {
  IFS=: read -r model pixels classes batch grain steps <<<"$1"
  name=${model%%_patch*}@$pixels,batch=$batch,grain=$grain
  data=(--data synthetic --num-classes "$classes")
}

# ours VARIANT RANKS FLAGS...: its profile stays in the output folder.
ours() {
  local launcher=() profile=$out/$name.$1.txt measure value
  (($2 == 1)) || launcher=(on_ranks "$2")
  "${launcher[@]}" "${binary:-iso-train}" --device cpu --model "${folder:-$model}" --image-size "$pixels" "${data[@]}" \
    --batch-size "$batch" --grain "$grain" --steps "$steps" --momentum 0.9 --lr 1e-3 --no-eval \
    --profile "${@:3}" >"$profile"
  awk '/^profile/ { print "seconds", $8 / 1e3; print "gflops", $12; print "mib", $14 }
    /^limits of one core/ { print "peak", $5; print "bandwidth", $8; print "least", $(NF - 1) / 1e3 }
    /^a cache line/ { print "handover", $(NF - 1) }
    /other threads/ { print "idle", $2 + 0 }
    $NF == "input" { print "waiting", $2 + 0 }' "$profile" |
    while read -r measure value; do record "$1" "$measure" "$value"; done
}

# theirs VARIANT RANKS MODE|FOLDER
theirs() {
  local launcher=() printed
  (($2 == 1)) || launcher=(-m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node "$2")
  printed=$(OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo "$python" "${launcher[@]}" "$here/peer.py" \
    "$model" "$pixels" "$classes" "$batch" "$steps" "$3")
  read -r seconds mib <<<"$printed"
  record "$1" seconds "$seconds"
  record "$1" mib "$mib"
}

choose_mode() {
  mode=$modes
  [[ $modes == *" "* ]] || return 0
  local trial best=1e9
  for trial in $modes; do
    [[ $trial != onednn || $model =~ ^(vit|convnext|swin|eva|gpt) ]] || continue # the others have few linear layers
    theirs "$trial" 1 "$trial"
    if awk "BEGIN { exit !($seconds < $best) }"; then best=$seconds mode=$trial; fi
  done
}

# Runs that are compared follow each other, so that a drift in the machine's speed hits both.
part_workloads() {
  for workload in "${workloads[@]}"; do
    choose "$workload"
    round=1
    choose_mode
    for ((round = 1; round <= rounds; ++round)); do
      echo "$name, round $round, against $mode" >&2
      theirs pytorch 1 "$mode"
      ours defaults 1
      [[ -z ${BEFORE:-} ]] || binary=$BEFORE ours before 1
    done
  done
}

exported() {
  [[ -d $out/models/$model ]] || "$python" "$here/models.py" "$model" "$pixels" "$classes" "$out/models/$model" >&2
  echo "$out/models/$model"
}

# A model with a loss of its own trains only in a session.
part_imported() {
  local folder
  for workload in "${imported[@]}"; do
    choose "$workload"
    folder=$(exported)
    round=1
    choose_mode
    for ((round = 1; round <= rounds; ++round)); do
      echo "$name, round $round, against $mode" >&2
      theirs module 1 "$mode"
      if [[ $model == gpt2 ]]; then theirs imported 1 "$folder"; else ours imported 1; fi
    done
  done
}

part_twins() {
  local twin
  for workload in resnet50:224:1000:8:8:3 vit_small_patch16_224:224:1000:8:8:3; do
    choose "$workload"
    twin=$(exported)
    for ((round = 1; round <= rounds; ++round)); do
      echo "$name, round $round, built in and imported" >&2
      ours built_in 1
      folder=$twin ours twin 1
    done
  done
}

# The difference is smaller than the drift from run to run, and so needs more rounds.
part_slices() {
  for workload in "${workloads[@]}"; do
    choose "$workload"
    for ((round = 1; round <= 3 * rounds; ++round)); do
      echo "$name, round $round, with and without slices" >&2
      ours sliced 1
      ours unsliced 1 --max-tp 1
    done
  done
}

# As many samples as in the whole batch's run.
on_one_grain() { steps=$((steps * batch / grain)) batch=$grain "$@"; }

part_threads() {
  for workload in "${workloads[@]}"; do
    choose "$workload"
    for ((round = 1; round <= rounds; ++round)); do
      echo "$name, round $round, on two threads" >&2
      ours thread 1
      ours threads 1 --threads 2
      ours beside 1 & # what two cores can give at best: two runs that share nothing
      ours together 1
      wait $!
      on_one_grain ours grain_thread 1
      on_one_grain ours grain_threads 1 --threads 2
      on_one_grain ours grain_beside 1 &
      on_one_grain ours grain_together 1
      wait $!
    done
  done
}

part_ranks() {
  for workload in "${workloads[@]}"; do
    choose "$workload"
    round=1
    choose_mode
    for ((round = 1; round <= rounds; ++round)); do
      echo "$name, round $round, on two ranks" >&2
      ours float 2 --sums float
      ours two_ranks 2
      theirs ddp 2 "$mode"
    done
  done
}

part_scaling() {
  choose vit_base_patch16_224:224:1000:16:1:2
  for ((round = 1; round <= rounds; ++round)); do
    echo "$name, round $round" >&2
    ours dp 2
    ours alone 1
    ours tp 2 --tp 2
    ours pp 2 --pp 2 --microbatches 16
  done
}

# On two ranks, so that no idle core decodes for free.
part_input() {
  "$python" "$here/photos.py" "$out/photos" 160
  for ((round = 1; round <= rounds; ++round)); do
    choose resnet50:224:10:16:8:4
    echo "$name, round $round, from JPEG files" >&2
    local start=${EPOCHREALTIME/,/.}
    steps=1 ours first_step 1
    record process seconds "$(awk "BEGIN { print ${EPOCHREALTIME/,/.} - $start }")"
    ours synthetic 2
    data=(--data "$out/photos" --augment imagenet)
    ours jpeg 2
  done
}

part_gemm() {
  command -v gemm-bench >/dev/null || refuse "gemm-bench needs oneDNN; install libdnnl-dev, and run make experiments"
  OMP_NUM_THREADS=1 gemm-bench | tee "$out/gemm.txt"
  OMP_NUM_THREADS=1 ISOTRAIN_MAX_ISA=avx2 ONEDNN_MAX_CPU_ISA=AVX2 gemm-bench | tee "$out/gemm-avx2.txt"
}

: >"$out/figures.txt"
for part in $parts; do "part_$part"; done
awk -f "$here/summary.awk" "$out/figures.txt" | tee "$out/summary.txt"
