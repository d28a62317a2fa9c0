# Two hosts and a switch on one machine. run.sh sources this in new user, network and process
# namespaces, which are the switch. No link leads out of them, and all in them ends with the script.

# on_host N COMMAND...: runs it there, on a core of its own.
on_host() {
  local holder=HOST_$1 core=$(($1 - 1))
  shift
  taskset -c "$core" nsenter --target "${!holder}" --net --uts "$@"
}

start_hosts() {
  ip link add switch type bridge
  ip link set switch up
  for host in 1 2; do
    unshare --net --uts sh -c "hostname host$host && exec sleep infinity" &
    export "HOST_$host=$!"
    until [ "$(cat "/proc/$!/comm")" = sleep ]; do sleep 0.01; done
    ip link add "port$host" type veth peer name wire netns $!
    ip link set "port$host" master switch up
    on_host "$host" sh -c "ip address add 192.0.2.$host/24 dev wire && ip link set wire up && ip link set lo up"
  done
}

# set_rate RATE: what each host may send.
set_rate() {
  for host in 1 2; do
    on_host "$host" tc qdisc replace dev wire root tbf rate "$1" burst 128kb latency 50ms
  done
}

set_link() { ip link set port2 "$1"; }
