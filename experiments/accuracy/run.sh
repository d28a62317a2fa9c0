#!/usr/bin/env bash
# Predicted against measured step time and memory on this machine, and how good the planner's pick is.
#   [ROUNDS=N] [OUT=FOLDER] run.sh
set -euo pipefail
source "$(dirname "$0")/../common.sh"

out=${OUT:-runs/accuracy}
mkdir -p "$out"
: >"$out/rounds.txt"

# study NAME RANKS "LAYOUT..." FLAGS...: a calibration and then each layout, round after round.
study() {
  local job=("${@:4}" --data synthetic --train-samples 4096 --steps 7) machine=$out/$1.toml pick= layouts
  read -ra layouts <<<"$3"
  for ((round = 0; round < ${ROUNDS:-7}; ++round)); do
    on_ranks "$2" iso-calibrate "${job[@]}" --seconds 5 --out "$machine" --overwrite >&2
    pick=${pick:-$(iso-sim "${job[@]}" --cluster "$machine" --ranks "$2" --search --json 2>/dev/null |
      sed -n 's/^  "layout": "\(.*\)",/\1/p')}
    iso-check "${job[@]}" --no-eval --cluster "$machine" "${layouts[@]/#/--layout=}" --layout="$pick" \
      --out "$out/$1" --overwrite --json 2>/dev/null | sed 's/,$//; s/"//g' |
      awk -v job="$1" -v pick="$pick" '{ value[$1] = $2 } $1 == "predicted_peak_bytes:" {
        print job, value["name:"], value["median_step_seconds:"], value["predicted_step_seconds:"],
          value["peak_bytes:"], $2, value["name:"] == pick }' >>"$out/rounds.txt"
  done
}

two="dp=2 dp=2,zero=3 dp=2,recompute=all tp=2 pp=2 pp=2,schedule=zero-bubble"
resnet20=(--model resnet20 --momentum 0.9 --lr 0.01)
study resnet20 2 "$two" "${resnet20[@]}" --batch-size 128
study resnet50 2 "$two" --model resnet50 --image-size 32 --num-classes 10 --batch-size 64 --grain 16 --momentum 0.9 --lr 0.001
study vit_tiny 2 "$two" --model vit_tiny_patch4_32 --num-classes 10 --batch-size 16 --grain 4 --opt adamw
study crowded 8 "dp=8 dp=2,tp=2,pp=2" "${resnet20[@]}" --batch-size 256

sort -s -k1,2 "$out/rounds.txt" | awk -f "$root/experiments/accuracy/summary.awk"
