#!/usr/bin/env bash
# Trains a ResNet on two ranks, then compares layouts of a ResNet and a ViT.   run.sh BUILD_FOLDER
set -euo pipefail

bin=$1/bin
out=$1/demo
least_accuracy=85
layouts=(--layout dp=2 --layout tp=2 --layout pp=2 --layout "dp=2,tp=2,pp=2")
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

show() {
  printf '\n== %s\n$ %s\n' "$1" "${*:2}"
  "${@:2}"
}

show "Train ResNet-8 on Fashion-MNIST for one epoch, on 2 ranks" \
  mpirun --oversubscribe --bind-to none -np 2 "$bin/iso-train" --model resnet8 \
  --data fashion-mnist --batch-size 64 --momentum 0.9 --weight-decay 1e-4 --sched cosine \
  --out "$out/train" --overwrite

# The log is the record, so read the accuracy back from it.
cp "$out/train/log.h5" "$out/copy.h5"
accuracy=$("$bin/iso-check" --json "$out/train" "$out/copy.h5" |
  sed -n 's/.*"test_accuracy": \([0-9.]*\).*/\1/p' | tail -n 1)
rm "$out/copy.h5"
if ! awk "BEGIN { exit !(100 * $accuracy >= $least_accuracy) }"; then
  echo "The test accuracy, $accuracy, is below $least_accuracy%." >&2
  exit 3
fi

show "One ResNet job in five layouts" \
  "$bin/iso-check" --model resnet8 --data fashion-mnist --momentum 0.9 --sched cosine --steps 50 \
  --eval-samples 1000 "${layouts[@]}" --trace --out "$out/resnet" --overwrite

show "One ViT job in five layouts" \
  "$bin/iso-check" --model vit_tiny_patch7_28 --data fashion-mnist --opt adamw --lr 2e-4 --steps 6 \
  --eval-samples 200 "${layouts[@]}" --out "$out/vit" --overwrite

show "Both comparisons on one page" \
  "$bin/iso-report" "$out/resnet" "$out/vit" --out "$out/report.html" --overwrite

printf '\nThe logs are in %s. Open %s in a browser.\n' "$out" "$out/report.html"
