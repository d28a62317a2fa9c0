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
cp "$here/vit.json" "$scratch/config.json"
declare -A optimizers=(
  [sgd]="--momentum 0.9 --weight-decay 1e-4 --sched cosine --augment crop-flip"
  [adam]="--lr 1e-3 --sched poly --sched-power 1.7 --augment imagenet --smoothing 0.1"
  [adamw]="--lr 1e-3 --weight-decay 0.05 --sched linear --warmup-steps 1 --clip-grad 0.5"
  [lars]="--momentum 0.9 --sched step --sched-milestones 0.3 --packed-qkv"
  [lamb]="--lr 1e-2 --dropout 0.1 --drop-path 0.2 --packed-qkv"
  [thor]="--lr 1e-2 --momentum 0.9"
)

bin=$1
results() {
  for model in resnet vit; do
    for optimizer in sgd adam adamw lars lamb thor; do
      # shellcheck disable=SC2086
      ${RUNNER:-} "$bin/iso-train" "$@" ${models[$model]} --opt $optimizer ${optimizers[$optimizer]} \
        --steps 3 --eval-samples 5 --data "$here/../../data/fashion-mnist-sample" \
        --out "$scratch/run" --no-checkpoint --overwrite >"$scratch/output" 2>&1 || {
        cat "$scratch/output" >&2
        return 1
      }
      [[ $model$optimizer != resnetsgd ]] || grep -aom 1 '"arithmetic":[0-9]*' "$scratch/run/log.h5" | tr -d '"'
      cp "$scratch/run/log.h5" "$scratch/copy.h5" # iso-check reads the figures
      ${RUNNER:-} "$bin/iso-check" --json "$scratch/run" "$scratch/copy.h5" | tr -d '",' |
        awk -v job="$model $optimizer" '{ last[$1] = $2 } END { print job, last["digest:"], last["test_loss:"] }'
    done
  done
}

results "${@:2}" >"$scratch/results"
if [[ -n ${WRITE:-} ]]; then
  cat "$scratch/results"
elif [[ $(<"$here/golden.txt") == "$(<"$scratch/results")" ]]; then
  echo "all $(grep -c ' ' "$scratch/results") jobs give the golden digests"
else
  grep -vxFf "$here/golden.txt" "$scratch/results"
  echo "these are not the golden digests"
  exit 1
fi
