#!/usr/bin/env bash
# Trains across two hosts, which it makes and removes.   run.sh OUT_FOLDER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
source "$here/../common.sh"
source "$here/hosts.sh"
PATH=$PATH:/usr/sbin:/sbin

case $1 in
  --as-ssh) on_host "${2##*.}" sh -c "${*:3}"; exit ;;
  --as-switch) out=$2 ;;
  *) mkdir -p "$1"
     exec unshare --user --map-root-user --net --pid --mount-proc --kill-child \
       "$here/run.sh" --as-switch "$(realpath "$1")" ;;
esac

# Open MPI 4 and 5 name the setting differently.
export OMPI_MCA_plm_rsh_agent="$here/run.sh --as-ssh" PRTE_MCA_plm_ssh_agent="$here/run.sh --as-ssh"
launcher="mpirun --host 192.0.2.1,192.0.2.2 --bind-to none --mca pml ob1 --mca btl self,tcp"
read -ra job <<< "${JOB:---model resnet8 --data fashion-mnist-sample --batch-size 64 --grain 8 --momentum 0.9}"
cd "$out"
start_hosts

compare_layouts() {
  local rate=$1
  printf '\n== %s\n' "$rate"
  set_rate "$rate"
  on_host 1 $launcher -np 2 iso-calibrate "${job[@]}" --seconds 4 --out "$rate.toml" --overwrite > "$rate.txt"
  grep -A 4 '^\[network' "$rate.toml"
  iso-sim "${job[@]}" --cluster "$rate.toml" --nodes 2 --search --json > "$rate-search.json"
  local choice
  choice=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["layout"])' < "$rate-search.json")
  on_host 1 iso-check "${job[@]}" --no-eval --steps "${STEPS:-9}" --launcher "$launcher" --cluster "$rate.toml" \
    --layout dp=2 --layout tp=2 --layout pp=2 --layout dp=2,zero=3 --layout "$choice" \
    --out "$rate" --overwrite --json > "$rate.json" 2>> "$rate.txt"
  python3 "$here/summary.py" "$rate.json" "$choice"
}

cut_and_resume() {
  local run=("${job[@]}" --no-eval --steps 150 --checkpoint-every 20) status=0
  printf '\n== a cut link\n'
  set_rate 1gbit
  rm -rf cut
  on_host 1 iso-train "${run[@]}" --dp 2 --timeout 3 --launcher "$launcher" --out cut > cut.txt 2>&1 &
  until [ -e cut/checkpoint.h5 ]; do kill -0 $! && sleep 0.02; done
  set_link down
  SECONDS=0
  wait $! || status=$?
  grep 'error:' cut.txt
  echo "It has ended with status $status, $SECONDS s after the cut."
  [ "$status" = 3 ]
  set_link up
  on_host 1 iso-train "${run[@]}" --pp 2 --launcher "$launcher" --out cut --resume | grep -i resum
  iso-train "${run[@]}" --out unbroken --overwrite > unbroken.txt
  iso-check unbroken cut | tail -n 1
}

for rate in ${RATES-1gbit 100mbit}; do compare_layouts "$rate"; done
cut_and_resume
