#!/usr/bin/env bash
# What one bf16 step asks of an H100: on the default flags, and as one grain and one slice.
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
