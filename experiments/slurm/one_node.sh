#!/usr/bin/env bash
# Runs a command beside a Slurm cluster of one node, which ends with it.   one_node.sh COMMAND...
#
# The cluster has namespaces of its own: loopback is its only network, and no daemon outlives it.
# PROCTRACK is how Slurm finds a job's processes: linuxproc (the default) or pgid.
set -euo pipefail

(($# > 0)) || {
  echo "usage: $0 COMMAND..." >&2
  exit 2
}
if ((EUID != 0)); then
  echo "$0: slurmd needs root" >&2
  exit 2
fi

if [[ -z ${ONE_NODE_STATE:-} ]]; then
  [[ ${PACKAGES:-1} == 0 ]] || "$(dirname "$0")/../../.ci/install-packages.sh" slurm
  ONE_NODE_STATE=$(mktemp -d)
  export ONE_NODE_STATE
  trap 'rm -rf "$ONE_NODE_STATE"' EXIT
  unshare --net --uts --pid --fork --mount-proc --kill-child "$0" "$@"
  exit
fi

state=$ONE_NODE_STATE
chmod 755 "$state"
ip link set lo up
# getaddrinfo, as Slurm calls it, finds no IPv4 address on a host that has only 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=isotrain
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
# A requeued job waits until its old credential has expired.
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
TmpFS=$state
ProctrackType=proctrack/${PROCTRACK:-linuxproc}
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2,batch_sched_delay=0
ReturnToService=2
# Eight ranks fit, however few cores there are.
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES State=UP
EOF
mkdir "$state/controller" "$state/spool"

mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munged.pid" --log-file "$state/munged.log" --seed-file "$state/munged.seed"
slurmctld
slurmd -N localhost
until [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]; do
  if ((SECONDS > 60)); then
    echo "$0: the node did not come up" >&2
    tail "$state"/*.log >&2
    exit 3
  fi
  sleep 0.2
done

"$@"
