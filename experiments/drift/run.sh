#!/usr/bin/env bash
# Trains both models in both frameworks, and draws docs/drift.png.   run.sh OUT_FOLDER
set -euo pipefail
source "$(dirname "$0")/../common.sh"
here=$root/experiments/drift
python=${PYTHON:-$root/build/python-venv/bin/python}
export PYTHONPATH=$root/build/python OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo

for model in resnet vit; do
  "$python" -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 "$here/in_pytorch.py" $model "$1/$model"
  "$python" "$here/in_isotrain.py" $model "$1/$model/isotrain-one" dp=1
  for layout in ddp:dp=2,zero=0 fsdp:dp=2,zero=3 tp:tp=2 pp:pp=2; do
    on_ranks 2 "$python" "$here/in_isotrain.py" $model "$1/$model/isotrain-${layout%:*}" "${layout#*:}"
  done
done
"$python" "$here/summary.py" "$1" "${PICTURE:-$root/docs/drift.png}"
