#!/usr/bin/env bash
# Does a job that Slurm interrupts end as an unbroken run does?   run.sh [OUT_FOLDER]
set -euo pipefail
source "$(dirname "$0")/../common.sh"
here=$root/experiments/slurm
out=$(realpath -m "${1:-runs/slurm}")

job=(--model resnet8 --data fashion-mnist-sample --batch-size 32 --grain 8 --momentum 0.9
  --augment crop-flip --device cpu)
short=(--steps 200)
# Slurm looks at the time limits every 30 seconds, so this must take longer than that.
long=(--steps "${LONG_STEPS:-6000}")

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# await WHAT COMMAND...
await() {
  local what=$1 deadline=$((SECONDS + 1800))
  shift
  until "$@"; do
    ((SECONDS < deadline)) || fail "waited in vain for $what"
    sleep 0.1
  done
}

has_ended() { [[ -z $(squeue --noheader --jobs "$id") ]]; }
has_saved() { [[ -e $out/$1/checkpoint.h5 ]] || has_ended; }

# submit NAME SBATCH_FLAGS ISO_TRAIN_FLAGS...   sets id
submit() {
  local name=$1 sbatch_flags=$2
  shift 2
  # shellcheck disable=SC2086
  id=$(sbatch --parsable --output "$out/$name.txt" $sbatch_flags \
    "${SBATCH_SCRIPT:-$here/train.sbatch}" "$out/$name" "${job[@]}" "$@")
}

# expect NAME STATE PATTERN...   of the job once it has ended, and of its output
expect() {
  local name=$1 state=$2 pattern
  shift 2
  await "the end of $name" has_ended
  scontrol show job "$id" | grep -q "JobState=$state" || fail "$name is not $state"
  for pattern; do
    grep -q "$pattern" "$out/$name.txt" || fail "$out/$name.txt lacks '$pattern'"
  done
}

# same_as REFERENCE NAME
same_as() {
  iso-check "$out/$1" "$out/$2" >"$out/$2.check" || fail "$(cat "$out/$2.check")"
  echo "$2: $(grep -c 'resuming after' "$out/$2.txt" || true) resumes. $(tail -1 "$out/$2.check")"
}

four_ranks() {
  submit four_ranks "--ntasks 4" "${short[@]}" --tp 2 --pp 2
  expect four_ranks COMPLETED "4 ranks"
  same_as short four_ranks
}

time_limit() {
  submit time_limit "--ntasks 2 --time 1 --signal USR1@20" "${long[@]}"
  expect time_limit COMPLETED "status 75; requeueing" "resuming after"
  same_as long time_limit
}

killed_rank() {
  submit killed_rank "--ntasks 2" "${short[@]}" --pp 2 --checkpoint-every 20
  await "a checkpoint" has_saved killed_rank
  kill -KILL "$(scontrol listpids "$id" | awk '$3 == 0 && $5 == 1 { print $1 }')"
  expect killed_rank COMPLETED requeueing "resuming after"
  same_as short killed_rank
}

# Its only checkpoint is the one that the signal brings.
cancelled() {
  local name=cancelled_$PROCTRACK
  submit "$name" "--ntasks 2" "${short[@]}" --tp 2
  await "the first step" test -e "$out/$name/log.h5"
  scancel "$id"
  expect "$name" CANCELLED
  [[ -e $out/$name/checkpoint.h5 ]] || fail "$name left no checkpoint"
  submit "$name" "--ntasks 2" "${short[@]}" --zero 3
  expect "$name" COMPLETED "resuming after"
  same_as short "$name"
}

if [[ -n ${ONE_NODE_STATE:-} ]]; then
  for event in $EVENTS; do $event; done
  exit
fi

[[ ! -e $out ]] || fail "$out exists; name another folder"
mkdir -p "$out"
iso-train "${job[@]}" "${short[@]}" --out "$out/short" >"$out/short.txt"
iso-train "${job[@]}" "${long[@]}" --out "$out/long" >"$out/long.txt"
PROCTRACK=linuxproc EVENTS="four_ranks time_limit killed_rank cancelled" "$here/one_node.sh" "$0" "$out"
PROCTRACK=pgid EVENTS=cancelled "$here/one_node.sh" "$0" "$out"
