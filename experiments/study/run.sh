#!/usr/bin/env bash
# The figures of the worked study in docs/planner.md.   run.sh OUT_FOLDER
set -euo pipefail
source "$(dirname "$0")/../common.sh"
here=$root/experiments/study

PYTHONPATH=$root/build/python "${PYTHON:-$root/build/python-venv/bin/python}" "$here/mae.py" "$1/mae"
study=(iso-sim --config "$here/job.toml" --model "$1/mae" --deadline 1d)
clusters=(--sweep "cluster=l40s,dgx-a100,dgx-h100,dgx-b200" --sweep "nodes=1,2,4")

echo "== The cheapest cluster"
"${study[@]}" "${clusters[@]}" --search --out "$1/sweep" --overwrite
echo "== In eager PyTorch"
"${study[@]}" "${clusters[@]}" --search --framework pytorch
echo "== With a loader that takes 2 or 8 ms for a sample"
"${study[@]}" --cluster dgx-h100 --nodes 1 --sweep host.sample_us=2000,8000 --sweep loader-threads=8,14
