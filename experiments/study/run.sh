#!/usr/bin/env bash
# The figures of the worked study in docs/planner.md.
set -euo pipefail
source "$(dirname "$0")/../common.sh"

# row TITLE FLAGS...
row() {
  echo "== $1"
  iso-sim --config "$root/experiments/study/job.toml" "${@:2}" | grep -E '^(layout|step|range|run|cost|input| +(compute|a check)| +[0-9.]+x) '
}

for cluster in "dgx-h100 --nodes 8" "dgx-b200 --nodes 4" "l40s --nodes 16"; do
  read -ra flags <<<"--cluster $cluster"
  row "$cluster, as it comes" "${flags[@]}"
  row "$cluster" "${flags[@]}" --search
  row "$cluster, PyTorch" "${flags[@]}" --search --framework pytorch
  row "$cluster, 2 ms a sample and 110 kB" "${flags[@]}" --search --set host.sample_us=2000 --set storage.sample_kb=110
done
iso-sim --config "$root/experiments/study/job.toml" --search --cluster l40s --nodes 16 --sweep network.nics_per_node=1,2,4,8
iso-sim --config "$root/experiments/study/job.toml" --search --cluster dgx-h100 --sweep nodes=1,2,4,8,16
