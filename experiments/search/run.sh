#!/usr/bin/env bash
# The planner's pick against a grid of layouts and random ones.
#   [DRAWS=N] run.sh
set -euo pipefail
source "$(dirname "$0")/../common.sh"

status=0
case_of() {
  search-quality --precision bf16 --opt adamw --draws "${DRAWS:-2000}" "$@" || status=1
}

case_of --model resnet50 --batch-size 8192 --ranks 128
case_of --model vit_large_patch16_224 --batch-size 4096 --cluster l40s --ranks 128
case_of --model vit_huge_patch14_224 --batch-size 4096 --grain 64 --ranks 32 \
  --set network.nics_per_node=1 --set network.gbit_per_nic=100
case_of --model vit_gigantic_patch14_224 --batch-size 4096 --ranks 256
case_of --model vit_22b_patch14_224 --batch-size 4096 --grain 16 --max-tp 4 --ranks 64 \
  --draws 150  # each takes seconds
exit $status
