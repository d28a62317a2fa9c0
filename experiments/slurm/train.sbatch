#!/usr/bin/env bash
# Trains until the run has finished, through time limits, preemption and failed nodes.
#
#   sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 --time 4:00:00 train.sbatch DIR FLAGS...
#
# DIR becomes --out, and every node must see it. iso-train must be on PATH.
#
# Five minutes before the time limit, Slurm signals the ranks. They save a checkpoint and exit 75.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --job-name=isotrain
set -u

out=${1:?usage: sbatch train.sbatch DIR FLAGS...}
shift
most_failures=${MOST_FAILURES:-3}
failures_file=$out/.failures-$SLURM_JOB_ID

# SIGTERM means scancel or preemption. The ranks get it too, and this shell must outlive their
# checkpoint. Slurm requeues a preempted job by itself, and a cancelled one must stay cancelled.
terminated=false
trap 'terminated=true' TERM

# srun answers SIGTERM by killing its ranks, and Slurm may send that to this shell's process group or
# to all its descendants. So srun is made neither, and its status comes back through a pipe.
#
# --wait ends the ranks that outlive another. --kill-on-bad-exit would also hit those that are about
# to exit 75, and srun would report the kill in place of that.
{
  status=$(setsid --fork sh -c '"$@" >&3 3>&-; echo $?' sh \
    srun --mpi="${SLURM_MPI_TYPE:-pmix}" --wait=60 iso-train "$@" --out "$out" --resume)
} 3>&1
status=${status:-3}
if $terminated; then exit $status; fi

case $status in
  0 | 2) # finished, or bad input, which no second try mends
    rm -f "$failures_file"
    exit $status
    ;;
  75) rm -f "$failures_file" ;;
  *)
    # A failure that cannot be counted could be repeated for ever.
    mkdir -p "$out" && echo "$status" >>"$failures_file" || exit $status
    if (($(wc -l <"$failures_file") >= most_failures)); then
      echo "train.sbatch: giving up after $most_failures failures in a row" >&2
      rm -f "$failures_file"
      exit $status
    fi
    ;;
esac
echo "train.sbatch: iso-train ended with status $status; requeueing job $SLURM_JOB_ID"
scontrol requeue "$SLURM_JOB_ID"
exit $status
