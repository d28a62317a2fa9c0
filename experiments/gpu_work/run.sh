#!/usr/bin/env bash
# What one bf16 step asks of an H100: on the default flags, and as one grain and one slice.
#   run.sh [FOLDER...]   exported models are also held against eager PyTorch, at BATCH samples (128)
source "$(dirname "$0")/../common.sh"

row() {
  iso-sim --cluster dgx-h100 --precision bf16 --json "$@" | awk -F '[:,]' -v flags="${*:2}" '
    /^  "/ { gsub(/[" ]/, "", $1); value[$1] = $2 }
    END {
      printf "| `%s` | %d | %d | %.1f | %.1f |\n", flags, value["kernel_launches"], value["longest_kernel_chain"],
        value["memory_traffic_bytes"] / 1e9, value["step_seconds"] * 1e3
    }'
}

echo "| model and flags | launches | longest chain | GB | simulated ms |"
echo "|---|---:|---:|---:|---:|"
for job in resnet50:256 vit_base_patch16_224:128; do
  row --model "${job%:*}" --batch-size "${job#*:}"
  row --model "${job%:*}" --batch-size "${job#*:}" --grain "${job#*:}" --max-tp 1
done

(($# > 0)) || exit 0

figure() { iso-sim --cluster dgx-h100 --precision bf16 --json "${@:2}" | sed -n "s/^  \"$1\": \(.*\),/\1/p"; }

echo
echo "| model | batch | GB | of PyTorch's | simulated ms | over one grain and one slice |"
echo "|---|---:|---:|---:|---:|---:|"
batch=${BATCH:-128}
for folder in "$@"; do
  job=(--model "$folder" --batch-size "$batch")
  echo "$(figure memory_traffic_bytes "${job[@]}") $(figure memory_traffic_bytes "${job[@]}" --framework pytorch)" \
    "$(figure step_seconds "${job[@]}") $(figure step_seconds "${job[@]}" --grain "$batch" --max-tp 1)" |
    name=$(basename "$folder") awk -v batch="$batch" \
      '{ printf "| `%s` | %d | %.1f | %.2f | %.1f | %.2f |\n", ENVIRON["name"], batch, $1 / 1e9, $1 / $2, $3 * 1e3, $3 / $4 }'
done
