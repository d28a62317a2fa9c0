#!/usr/bin/env bash
# The GPU check's own scripts, over fake programs that fail and hang.
set -euo pipefail
check=$(realpath "$(dirname "$0")/../../experiments/gpu_check/run.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir bin plugins
unset ISOTRAIN_CUDA_PLUGIN

fake() {
  { echo '#!/usr/bin/env bash' && cat; } >"bin/$1"
  chmod +x "bin/$1"
}

# says STATUS "SETTINGS" PATTERN...
says() {
  local status=0 pattern
  rm -rf out
  eval "OUT=out $2 ${check@Q} bin" >output 2>&1 || status=$?
  for pattern in "${@:3}"; do
    ((status == $1)) && grep -Eq "$pattern" output && continue
    echo "'$2' should end with $1 and say '$pattern'. It ended with $status:" >&2
    cat output >&2
    exit 1
  done
}

fake iso-tests <<'END'
[[ $1 != --gtest_list_tests ]] || { echo Suite. && exec printf '  %s\n' $CASES; }
filter=${2#*=}
for test in ${filter//:/ }; do
  echo "[ RUN      ] $test"
  case $test in
    *Hangs) exec sleep 60 ;;
    *Fails) exit 1 ;;
    *Crawls) while echo . && sleep 0.2; do :; done ;;
    *Branches) [[ ${ISOTRAIN_CUDA_BRANCHES:-} == 0 ]] || exit 1 ;;
  esac
  echo "[       OK ] $test (1 ms)"
done
END
fake iso-train <<<'echo "error: no luck" && exit 3'

says 1 'PARTS=nccl CASES="First Hangs Fails Last" RUN_SECONDS=6' \
  '^nccl +FAIL .* 2 passed; 1 hung, such as Suite.Hangs; 1 failed, such as Suite.Fails$'
tar -xOf out/gpu-check.tar.gz gpu-check/nccl.0.txt | grep -c 'OK.*Suite.First' >/dev/null
says 1 'PARTS=nccl CASES="First Crawls" RUN_SECONDS=3' \
  '^nccl +TIMEOUT .* 1 passed; 1 unfinished, such as Suite.Crawls$'
says 1 'RUN=1 CASES="A B C"' '^device +FAIL .*no luck' '^vendor +FAIL' '^op_table +pass .* 3 passed$' '^own_speed +FAIL'
says 1 'PARTS=random_layouts CASES=Branches' 'Suite.Branches; without branches it passes; without graphs it fails; without merging it fails$'
says 2 'PARTS=op_tabel' "there is no part 'op_tabel'"
says 2 'RUN=4' 'it must be 1, 2 or 3'

fake iso-train <<'END'
speed=100
[[ ${ISOTRAIN_CUDA_BRANCHES:-} != 0 ]] || speed=50
[[ ${ISOTRAIN_CUDA_PLUGIN:-} != */other.so ]] || speed=125
[[ -z ${LITTER:-} ]] || head -c 17M /dev/urandom >"$WORK/litter"
echo "done: 1 step, $speed images/s"
END
touch plugins/other.so
says 0 PARTS=variants 'resnet50 other 1.25x; resnet50 without_branches 0.50x; resnet50 without_graphs 1.00x'
says 0 'PARTS=device LITTER=1' 'too_large.txt'
(($(wc -c <out/gpu-check.tar.gz) < 1 << 20))
[[ $(tar -xOf out/gpu-check.tar.gz gpu-check/too_large.txt) == gpu-check/litter ]]

fake ncu <<'END'
while [[ $1 != --log-file ]]; do shift; done
echo '==PROF== Connected to process 1
"ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"' >"$2"
id=0
# A trial, the rehearsal and the step.
for launch in fill:1:7 NormalizeKernel:1:7 NormalizeKernel:1:7 other:1:7 NormalizeKernel:90:3 other:50:1; do
  IFS=: read -r name percent ms <<<"$launch"
  row="\"$((id++))\",\"void $name<int, 8>(int)\",\"Command line profiler metrics\""
  echo "$row"',"dram__throughput.avg.pct_of_peak_sustained_elapsed","%","'"$percent"'.00"'
  echo "$row"',"gpu__time_duration.sum","ns","'"$ms"',000,000"'
done >>"$2"
END
says 0 PARTS=ncu_pass 'resnet50 4.0 ms at 80% of the bandwidth'
