#!/usr/bin/env bash
# Trains the golden jobs, and holds the digest of their weights and their test loss to golden.txt.
#   [RUNNER=EMULATOR] [WRITE=1] golden.sh FOLDER_OF_BINARIES [FLAGS...]
#
# WRITE=1 prints the table anew. A table that changes needs a new kArithmeticVersion.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

declare -A models=(
  [resnet]="--model resnet8 --image-size 12 --batch-size 7 --grain 4"
  [vit]="--model $scratch/config.json --batch-size 11 --grain 6"
)
# The flags are split at blanks, which the path of this script may have.
cp "$here/vit.json" "$scratch/config.json"
cp -r "$here"/{resnetd,dinov2}.json "$here/../fixtures/model_file" "$scratch"
declare -A optimizers=(
  [sgd]="--momentum 0.9 --weight-decay 1e-4 --sched cosine --augment crop-flip"
  [adam]="--lr 1e-3 --sched poly --sched-power 1.7 --augment imagenet --smoothing 0.1"
  [adamw]="--lr 1e-3 --weight-decay 0.05 --sched linear --warmup-steps 1 --clip-grad 0.5"
  [lars]="--momentum 0.9 --sched step --sched-milestones 0.3 --packed-qkv"
  [lamb]="--lr 1e-2 --dropout 0.1 --drop-path 0.2 --packed-qkv"
  [thor]="--lr 1e-2 --momentum 0.9"
)

# Jobs of other kinds, each with all of its flags.
resnet=${models[resnet]}
declare -A others=(
  ["resnet muon"]="$resnet --opt muon --nesterov"
  ["vit muon"]="${models[vit]} --opt muon --packed-qkv"
  ["resnet recipe"]="$resnet --in-chans 3 --augment imagenet --aa rand-m9-mstd0.5-inc1 --mixup 0.8 --cutmix 1
    --reprob 0.5 --aug-repeats 2 --bce-loss --bce-target-thresh 0.2 --model-ema-decay 0.05"
  ["resnetd sgd"]="--model $scratch/resnetd.json --image-size 66 --batch-size 4 --grain 2"
  ["dinov2 sgd"]="--model $scratch/dinov2.json --batch-size 4 --grain 2"
  ["file adamw"]="--model $scratch/model_file --batch-size 7 --grain 4 --opt adamw"
)

bin=$1
shift
flags=("$@")

# run NAME FLAGS
run() {
  # shellcheck disable=SC2086
  ${RUNNER:-} "$bin/iso-train" "${flags[@]}" $2 \
    --steps 3 --eval-samples 5 --data "$here/../../data/fashion-mnist-sample" \
    --out "$scratch/run" --no-checkpoint --overwrite >"$scratch/output" 2>&1 || {
    cat "$scratch/output" >&2
    return 1
  }
  [[ $1 != "resnet sgd" ]] || grep -aom 1 '"arithmetic":[0-9]*' "$scratch/run/log.h5" | tr -d '"'
  cp "$scratch/run/log.h5" "$scratch/copy.h5" # iso-check reads the figures
  ${RUNNER:-} "$bin/iso-check" --json "$scratch/run" "$scratch/copy.h5" | tr -d '",' |
    awk -v job="$1" '{ last[$1] = $2 } END { print job, last["digest:"], last["test_loss:"] }'
}

results() {
  for model in resnet vit; do
    for optimizer in sgd adam adamw lars lamb thor; do
      run "$model $optimizer" "${models[$model]} --opt $optimizer ${optimizers[$optimizer]}"
    done
  done
  for job in "resnet muon" "vit muon" "resnet recipe" "resnetd sgd" "dinov2 sgd" "file adamw"; do
    run "$job" "${others[$job]}"
  done
}

results >"$scratch/results"
if [[ -n ${WRITE:-} ]]; then
  cat "$scratch/results"
elif [[ $(<"$here/golden.txt") == "$(<"$scratch/results")" ]]; then
  echo "all $(grep -c ' ' "$scratch/results") jobs give the golden digests"
else
  grep -vxFf "$here/golden.txt" "$scratch/results"
  echo "these are not the golden digests"
  exit 1
fi
