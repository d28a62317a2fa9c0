#!/usr/bin/env bash
# Makes docs/report.png, from a short comparison of five layouts.   picture.sh OUT_FOLDER
set -euo pipefail
source "$(dirname "$0")/../common.sh"
out=$(realpath -m "$1")

iso-check --model resnet8 --data fashion-mnist --momentum 0.9 --sched cosine --batch-size 64 --grain 8 \
  --steps 60 --eval-samples 500 --layout dp=2 --layout tp=2 --layout pp=2 --layout dp=2,tp=2,pp=2 \
  --trace --out "$out" --overwrite
iso-report "$out" --out "$out/report.html" --overwrite
chromium --headless --no-sandbox --disable-background-networking --hide-scrollbars \
  --user-data-dir="$out/browser" --window-size=2420,1560 --force-device-scale-factor=0.75 --screenshot="$out/report.png" "file://$out/report.html"
pngquant --force --output "$root/docs/report.png" 128 "$out/report.png"
