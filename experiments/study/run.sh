#!/usr/bin/env bash
# The figures of the worked study in docs/planner.md.
set -euo pipefail
source "$(dirname "$0")/../common.sh"

h100=(--cluster dgx-h100 --nodes 4)
ethernet=("${h100[@]}" --set network.nics_per_node=1 --set network.gbit_per_nic=100 --set network.latency_us=15)
a100=(--cluster dgx-a100 --nodes 8)

# row TITLE FLAGS...
row() {
  echo "== $1"
  iso-sim --config "$root/experiments/study/job.toml" "${@:2}" | grep -E '^(layout|step|epoch| +compute) '
}

row "H100 on Ethernet, as it comes" "${ethernet[@]}"
row "H100 on Ethernet" "${ethernet[@]}" --search
row "A100 on InfiniBand, as it comes" "${a100[@]}"
row "A100 on InfiniBand" "${a100[@]}" --search
for nics in 2 4; do
  row "H100 with $nics NICs" "${ethernet[@]}" --set network.nics_per_node=$nics --search
done
row "H100 on InfiniBand" "${h100[@]}" --search
row "H100 on Ethernet, with gradients in bf16" "${ethernet[@]}" --grad-wire bf16 --search
row "A100, oversubscribed" "${a100[@]}" --set network.oversubscription=4 --search
row "A100, with a slow node" "${a100[@]}" --set node.speeds=0.8 --search
for cluster in "${ethernet[*]}" "${a100[*]}"; do
  row "Kernels at half the speed" $cluster --search --set device.flop_efficiency=0.42 \
    --set device.attention_efficiency=0.175 --set device.memory_efficiency=0.43
done
