# The parts of run.sh. Each prints its finding last, fails by its exit status, and names its files in
# $work after itself.

kSkipped=77
device=${DEVICE:-cuda}
sample=$root/data/fashion-mnist-sample
train=(iso-train --device "$device")
finding=

choose_sizes() {
  cores=$(nproc) rehearses=0 patience=1 tests=Gpu
  models=(resnet50 vit_base_patch16_224) batch=256 steps=25 sizes=()
  [[ $device == cpu ]] || grep -qs 'on stand-in' "$work/device.txt" || return 0
  rehearses=1 patience=3 models=(vit_tiny_patch16_32) batch=4 steps=2 sizes=(--grain 2)
  [[ $device == cuda ]] || tests=Cpu
}

skip() {
  echo "$1"
  exit $kSkipped
}

# Prints the first, if a part has had one. No job here has a shape that cuDNN lacks.
unexpected_fallback() {
  grep -rhIm 1 'falls back from cuDNN' "$WORK/$1".* | grep -vm 1 'built without cuDNN'
  ((PIPESTATUS[1] == 0))
}

device() {
  ! command -v nvidia-smi >/dev/null || nvidia-smi -q >"$work/device.nvidia-smi.txt"
  ISOTRAIN_EXPLAIN_ENGINES=1 "${train[@]}" --model resnet8 --data "$sample" --batch-size 4 --steps 1 \
    --kernels vendor --no-eval >"$work/device.train.txt" 2>&1 || { tail -n 1 "$work/device.train.txt" && return 1; }
  sed -n "s/^cuDNN's device: //p" "$work/device.train.txt" >"$work/device.json"
  sed -n 's/.* rank .*, \(on .*\)/\1/p' "$work/device.train.txt"
}

# in_turn LOG TESTS COMMAND...: a CUDA error fails every later call of its process, so the tests after
# a failure get a new one. Prints each test with its result.
in_turn() {
  local left=($2) output status
  while ((${#left[@]} > 0)); do
    output=$("${@:3}" --gtest_fail_fast --gtest_filter="$(IFS=: && echo "${left[*]}")" 2>&1)
    status=$?
    echo "$output" >>"$1"
    while ((${#left[@]} > 0)) && [[ $output == *"[       OK ] ${left[0]} ("* ]]; do
      echo "passed ${left[0]}"
      left=("${left[@]:1}")
    done
    if ((${#left[@]} > 0)); then
      echo "failed ${left[0]}"
      left=("${left[@]:1}")
    elif ((status != 0)); then
      echo "failed $3"
    fi
  done
}

# gtests FILTER PROCESSES [WRAPPER...]: a test that is skipped has failed.
gtests() {
  local names results=$work/$PART.results.txt passed failed i
  names=$(iso-tests --gtest_list_tests --gtest_filter="$1" |
    awk '/^[^ ]+\.( |$)/ { suite = $1 } /^  / { print suite $1 }')
  : >"$results"
  for ((i = 0; i < $2; ++i)); do
    in_turn "$work/$PART.$i.txt" "$(awk "NR % $2 == $i" <<<"$names")" "${@:3}" iso-tests >>"$results" &
  done
  wait
  passed=$(grep -c ^passed "$results")
  failed=$(grep -c ^failed "$results")
  echo "$passed passed, $failed failed$(sed -n '/^failed/{s/^failed/, such as/p;q}' "$results")"
  ((passed > 0 && failed == 0))
}

op_table() { gtests "Table/Ops.*/$tests*:Table/StepOps.*/$tests:*/PyTorch.*_$tests*" $((cores / 8 + 1)); }
on_a_gpu() { [[ $device == cuda ]] || skip "it needs the CUDA backend"; }
nccl() { on_a_gpu && gtests 'Table/Nccl.*/Gpu' 1; }
real_sizes() { on_a_gpu && gtests 'Models/RealSizes.*/Gpu_*' $((cores / 2 + 1)); }
random_layouts() { on_a_gpu && gtests '*RandomLayoutsOnCuda*/Gpu*' 2; }

# The portable kernels against their definition, against the CPU's, and against the golden digests.
portable_kernels() {
  on_a_gpu && gtests 'Table/Order.*/PortableGpu:Portable/Ops.*/PortableGpu*:*RandomJobsOnCuda*/PortableGpu*' 2
}
golden() { "$root/tests/portable/golden.sh" "$BIN" --device "$device"; }

# sanitized TOOL FILTER. The libraries probe with calls that fail, and that is no fault.
sanitized() {
  ((!rehearses)) && command -v compute-sanitizer >/dev/null || skip "it needs a GPU and compute-sanitizer"
  gtests "$2" 1 compute-sanitizer --tool "$1" --target-processes all --report-api-errors no --error-exitcode 1
}
memcheck() { sanitized memcheck 'Table/Ops.*/Gpu_bf16*:Portable/Ops.*/PortableGpu*:Table/StepOps.*/Gpu'; }
racecheck() {
  sanitized racecheck 'Table/Ops.*/Gpu_bf16*:Table/StepOps.*/Gpu:Table/Order.OfConvolutions/PortableGpu-*_Conv*:*_Linear*:*_Attention*'
}

# layouts JOB...: real ranks, which share the GPU if there is only one.
layouts() {
  local small=(--batch-size 32 --grain 8 --eval-samples 50) virtual=()
  ((!rehearses)) || small=(--batch-size 4 --grain 1 --eval-samples 2)
  command -v mpirun >/dev/null || virtual=(--virtual)
  iso-check --device "$device" --data "$sample" "${small[@]}" --steps 3 "${virtual[@]}" \
    --layout dp=2,tp=2,pp=2 --layout dp=2,zero=3,offload=all,recompute=all --layout tp=2 \
    --layout pp=2,schedule=zero-bubble,chunks=2 --out "$work/$PART.runs" --overwrite --no-predict "$@"
}
resnet_layouts() { layouts --model resnet20 --momentum 0.9 --precision tf32; }
vit_layouts() {
  local model=vit_tiny_patch7_28
  ((!rehearses)) || model=$BIN/../share/fixtures/pytorch/vit/config.json
  layouts --model "$model" --opt adamw --precision bf16 --dropout 0.1
}

four_ranks() {
  command -v mpirun >/dev/null || skip "it needs mpirun"
  local job=(--model resnet8 --data "$sample" --steps $steps --batch-size $((batch / 2)) --eval-samples $batch --no-checkpoint)
  "${train[@]}" "${job[@]}" --out "$work/$PART.one" &&
    on_ranks 4 "${train[@]}" "${job[@]}" --tp 2 --pp 2 --out "$work/$PART.four" &&
    iso-check "$work/$PART.one" "$work/$PART.four"
}

fashion_mnist() {
  local data=(--data fashion-mnist --epochs 1) least=85 accuracy
  [[ -d /usr/share/datasets/fashion-mnist ]] || data=(--data "$sample" --epochs 10) least=70
  ((!rehearses)) || data=(--data "$sample" --epochs 1 --image-size 12 --eval-samples 200) least=30
  accuracy=$("${train[@]}" --model resnet8 "${data[@]}" --batch-size 64 --momentum 0.9 --sched cosine \
    --precision bf16 | tee "$work/$PART.train.txt" | sed -n 's/^test.*accuracy \([0-9.]*\)%.*/\1/p')
  echo "${accuracy:-no}% test accuracy in bf16; at least $least% is expected"
  awk "BEGIN { exit !(${accuracy:-0} >= $least) }"
}

# Sets $job to what is timed: the default flags.
large_job() { job=(--model "$1" --data synthetic --precision bf16 --batch-size $batch --lr 1e-3 "${sizes[@]}"); }

large_layouts() {
  for model in "${models[@]}"; do
    large_job "$model"
    iso-check --device "$device" "${job[@]}" --steps 2 --no-eval --virtual --layout dp=2 --layout tp=2 \
      --out "$work/$PART.$model" || return
  done
  echo "${models[*]}: dp=2 and tp=2 are identical to one rank"
}

require_pytorch() {
  python3 -c 'import importlib.util as u; exit(not all(map(u.find_spec, ("timm", "h5py"))))' 2>/dev/null ||
    skip "it needs PyTorch, timm and h5py"
  peer_device=$device
  ((!rehearses)) || peer_device=cpu
}

first_step() {
  require_pytorch
  python3 "$here/first_step.py" "$device" $peer_device $((rehearses ? 2 : 32)) "${models[@]}"
}

# measure NAME MODEL FLAGS...: once for the time, and once for the profile.
measure() {
  large_job "$2"
  local run=("${train[@]}" "${job[@]}" --no-eval --loader-threads $((cores > 3 ? cores - 2 : 1)) "${@:3}")
  ISOTRAIN_EXPLAIN_ENGINES=1 "${run[@]}" --steps $steps >"$work/own_speed.$2.$1.txt" 2>&1 &&
    "${run[@]}" --steps $((steps / 4 + 2)) --profile >"$work/own_speed.$2.$1.profile.txt" 2>&1
}

# speed MODEL NAME
speed() { images_per_second <"$work/own_speed.$1.$2.txt"; }

own_speed() {
  local status=0
  for model in "${models[@]}"; do
    measure defaults "$model" || status=1
    measure unsliced "$model" --grain $batch --max-tp 1 || status=1
    finding+="$model $(speed "$model" defaults) images/s, waiting "
    finding+="$(awk '$NF == "input" { print $2 }' "$work/own_speed.$model.defaults.profile.txt") for input, "
    finding+="and $(speed "$model" unsliced) unsliced; "
    echo "${finding%; }"
  done
  return $status
}

prediction() {
  local timed
  for model in "${models[@]}"; do
    timed=$work/own_speed.$model.defaults.txt
    grep -qs '^done' "$timed" || continue
    large_job "$model"
    iso-calibrate "${job[@]}" --device "$device" --seconds 1 --tune-engines=false \
      --out "$work/$PART.$model.toml" --overwrite || return
    finding+=$(iso-sim "${job[@]}" --json --no-eval --cluster "$work/$PART.$model.toml" | tr -d ',' |
      awk -v model="$model" -v batch=$batch -v memory="$(peak_memory <"$timed")" \
        -v speed="$(images_per_second <"$timed")" '
        /"step_seconds"/ { step = $2 }
        /"peak_bytes"/ { peak = $2 }
        END { printf "%s %.1f ms and %.2f GiB, measured %.1f ms and %s; ",
                model, 1000 * step, peak / 2^30, 1000 * batch / speed, memory }') || return
  done
  echo "${finding%; }"
  [[ -n $finding ]]
}

# against MODE LEAST: our speed on the default flags over PyTorch's. A rehearsal only has to run.
against() {
  require_pytorch
  local status=0 least=$2 ratio
  ((!rehearses)) || least=0
  for model in "${models[@]}"; do
    [[ -e $work/own_speed.$model.defaults.txt ]] || measure defaults "$model"
    ratio=$(python3 "$here/peer.py" "$model" "$1" $peer_device $batch $steps | tee "$work/$PART.$model.txt" |
      awk -v own="$(speed "$model" defaults)" 'own > 0 { printf "%.3g", own / $1 }')
    finding+="$model ${ratio:-no }x; "
    awk "BEGIN { exit !(${ratio:--1} >= $least) }" || status=1
    echo "${finding}it passes from ${least}x"
  done
  return $status
}
against_eager() { against eager 1.2; }
against_compiled() { against compiled 1.0; }
