# The parts of run.sh. Each prints its finding last, fails by its exit status, and names its files in
# $work after itself.

kSkipped=77
device=${DEVICE:-cuda}
sample=$root/data/fashion-mnist-sample
train=(iso-train --device "$device")
finding=
declare -A configs=([small_vit]=$BIN/../share/fixtures/pytorch/vit/config.json)

cores=$(nproc) rehearses=0 tests=Gpu
models=(resnet50 vit_base_patch16_224) batch=256 steps=25 sizes=()
if [[ $device == cpu || ${ISOTRAIN_CUDA_PLUGIN:-} == *stand-in* ]]; then
  rehearses=1 models=(small_vit) batch=4 steps=2 sizes=(--grain 2)
  [[ $device == cuda ]] || tests=Cpu
fi
batch=${BATCH:-$batch}
[[ -z ${MODELS:-} ]] || models=()
for model in ${MODELS:-}; do
  models+=("$(basename "$model")")
  configs[${models[-1]}]=$model
done

source "$here/gtests.sh"

skip() {
  echo "$1"
  exit $kSkipped
}

on_a_gpu() { [[ $device == cuda ]] || skip "it needs the CUDA backend"; }

# Prints the first, if a part has had one. No job here has a shape that cuDNN lacks.
unexpected_fallback() {
  grep -rhIm 1 -e 'falls back from cuDNN' -e 'passes over an engine' "$WORK/$1".* |
    grep -vm 1 'built without cuDNN'
  ((PIPESTATUS[1] == 0))
}

# one_step FLAGS...: prints what it ran on, or else its last words.
one_step() {
  local output=$work/$PART.train.txt
  "${train[@]}" --model resnet8 --data "$sample" --batch-size 4 --steps 1 --no-eval "$@" >"$output" 2>&1 ||
    { tail -n 1 "$output" && return 1; }
  sed -n 's/.* rank .*, \(on .*\)/\1/p' "$output"
}

device() {
  ! command -v nvidia-smi >/dev/null || nvidia-smi -q >"$work/device.nvidia-smi.txt"
  one_step
}

vendor() {
  ISOTRAIN_EXPLAIN_ENGINES=1 one_step --kernels vendor
  local status=$?
  sed -n "s/^cuDNN's device: //p" "$work/$PART.train.txt" >"$work/device.json"
  return $status
}

# with_switches COMMAND...: if it fails, tells whether branches, graphs or merged grains are to blame.
with_switches() {
  "$@" && return
  local switch result
  finding=$(tail -n 1 "$work/$PART.txt")
  for switch in BRANCHES GRAPHS MERGING; do
    result=passes
    (export "ISOTRAIN_CUDA_$switch=0" PART=$PART.without_${switch,,} && "$@") || result=fails
    finding+="; without ${switch,,} it $result"
    echo "$finding"
  done
  return 1
}

op_table() {
  gtests "Table/Ops.*/$tests*:Table/StepOps.*/$tests:Table/LibraryCases.*/$tests:*/PyTorch.*_$tests*" 3
}
nccl() { on_a_gpu && gtests 'Table/Nccl.*/Gpu' 1; }
real_sizes() { on_a_gpu && gtests 'Models/RealSizes.*/Gpu_*' $((cores < 16 ? 6 : 12)); }
random_layouts() { on_a_gpu && with_switches gtests '*RandomLayoutsOnCuda*/Gpu*:*ViewsOnCuda*/Gpu' 2; }

# The portable kernels against their definition, against the CPU's, and against the golden digests.
portable_kernels() {
  on_a_gpu && gtests 'Table/Order.*/PortableGpu:Portable/Ops.*/PortableGpu*:*RandomJobsOnCuda*/PortableGpu*' 2
}
golden() { "$root/tests/portable/golden.sh" "$BIN" --device "$device"; }

# sanitized TOOL FILTER FLAGS...: the libraries probe with calls that fail, and that is no fault.
sanitized() {
  ((!rehearses)) && command -v compute-sanitizer >/dev/null || skip "it needs a GPU and compute-sanitizer"
  gtests "$2" 4 compute-sanitizer --tool "$1" --target-processes all --report-api-errors no \
    --error-exitcode 1 "${@:3}"
}
memcheck() {
  sanitized memcheck '*ViewsOnCuda*/Gpu:Table/Ops.*/Gpu_bf16*:Portable/Ops.*/PortableGpu*:Table/StepOps.*/Gpu'
}
# Of our own kernels: the tool reports hazards in all of cuDNN's fused attention.
racecheck() {
  sanitized racecheck 'Table/Ops.*/Gpu_bf16*:Table/StepOps.*/Gpu:Table/Order.OfConvolutions/PortableGpu-*_Conv*:*_Linear*:*_Attention*' \
    --kernel-name kns=isotrain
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
resnet_layouts() { with_switches layouts --model resnet20 --momentum 0.9 --precision tf32; }
vit_layouts() {
  local model=vit_tiny_patch7_28
  ((!rehearses)) || model=${configs[small_vit]}
  with_switches layouts --model "$model" --opt adamw --precision bf16 --dropout 0.1
}

four_ranks() {
  command -v mpirun >/dev/null || skip "it needs mpirun"
  with_switches on_one_and_four_ranks
}

on_one_and_four_ranks() {
  local job=(--model resnet8 --data "$sample" --precision bf16 --steps $steps --batch-size $((batch / 2))
    --eval-samples $batch --no-checkpoint)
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
large_job() {
  job=(--model "${configs[$1]:-$1}" --data synthetic --precision "${precision:-bf16}" --batch-size $batch
    --lr 1e-3 "${sizes[@]}")
}

large_layouts() { with_switches in_large_layouts; }

in_large_layouts() {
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
  ((!rehearses)) || peer_device=cpu models=(vit_tiny_patch16_32)
}

first_step() {
  require_pytorch
  python3 "$here/first_step.py" "$device" $peer_device $((rehearses ? 2 : 32)) "${models[@]}"
}

source "$here/timed_parts.sh"
