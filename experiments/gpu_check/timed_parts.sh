# The parts of run.sh that time something, and so have the GPU to themselves.

# Sets $run to the command that trains a model.
large_run() {
  large_job "$1"
  run=("${train[@]}" "${job[@]}" --no-eval --loader-threads $((cores > 3 ? cores - 2 : 1)))
}

# measure NAME MODEL FLAGS...: another part may have done so already.
measure() {
  local output=$work/own_speed.$2.$1.txt
  large_run "$2"
  grep -qs '^done' "$output" || ISOTRAIN_EXPLAIN_ENGINES=1 "${run[@]}" "${@:3}" --steps $steps >"$output" 2>&1
}

# The same, and then once more for a profile.
profile() {
  measure "$@" &&
    "${run[@]}" "${@:3}" --steps $((steps / 4 + 2)) --profile >"$work/own_speed.$2.$1.profile.txt" 2>&1
}

# speed MODEL NAME
speed() { images_per_second <"$work/own_speed.$1.$2.txt"; }

own_speed() {
  local status=0
  for model in "${models[@]}"; do
    profile defaults "$model" || status=1
    profile unsliced "$model" --grain $batch --max-tp 1 || status=1
    finding+="$model $(speed "$model" defaults) images/s, waiting "
    finding+="$(awk '$NF == "input" { print $2 }' "$work/own_speed.$model.defaults.profile.txt") for input, "
    finding+="and $(speed "$model" unsliced) unsliced; "
    echo "${finding%; }"
  done
  return $status
}

fp32_speed() {
  local precision=fp32 steps=$((steps / 4 + 1)) status=0
  for model in "${models[@]}"; do
    profile fp32 "$model" || status=1
    finding+="$model $(speed "$model" fp32) images/s; "
    echo "${finding%; }"
  done
  return $status
}

# beside_defaults NAME MODEL: adds a speed to the finding, as a share of that on the default flags.
beside_defaults() {
  finding+=$(awk -v own="$(speed "$2" "$1")" -v usual="$(speed "$2" defaults)" -v name="$2 $1" \
    'BEGIN { printf "%s %.2fx; ", name, (usual > 0 ? own / usual : 0) }')
  echo "${finding%; }"
}

variants() {
  on_a_gpu
  local status=0 plugin name
  for model in "${models[@]}"; do
    measure defaults "$model" || status=1
    for plugin in "$BIN"/../plugins/*.so; do
      [[ -e $plugin ]] && ((!rehearses)) || continue
      name=${plugin##*/}
      ISOTRAIN_CUDA_PLUGIN=$plugin profile "${name%.so}" "$model" || status=1
      beside_defaults "${name%.so}" "$model"
    done
    for name in BRANCHES GRAPHS MERGING; do
      (export "ISOTRAIN_CUDA_$name=0" && measure "without_${name,,}" "$model") || status=1
      beside_defaults "without_${name,,}" "$model"
    done
  done
  return $status
}

tuned_engines() {
  on_a_gpu
  for model in "${models[@]}"; do
    measure defaults "$model" &&
      iso-calibrate "${job[@]}" --device "$device" --seconds 0.1 --out "$work/$PART.$model.toml" &&
      measure tuned "$model" --engines "$work/$PART.$model.toml" || return
    beside_defaults tuned "$model"
  done
}

# One step of isotrain's own kernels, each by itself and at the clocks that training has.
ncu_pass() {
  on_a_gpu
  command -v ncu >/dev/null || skip "it needs Nsight Compute's ncu"
  local report status
  for model in "${models[@]}"; do
    report=$work/$PART.$model
    large_run "$model"
    ISOTRAIN_CUDA_GRAPHS=0 ncu --clock-control none --target-processes all --csv --print-units base \
      --kernel-name-base demangled --kernel-name regex:isotrain --log-file "$report.csv" \
      --metrics gpu__time_duration.sum,dram__throughput.avg.pct_of_peak_sustained_elapsed "${run[@]}" --steps 1
    status=$?
    ! grep -qs ERR_NVGPUCTRPERM "$report.csv" || skip "this user may not read the GPU's counters"
    ((status == 0)) && awk -f "$here/bandwidth.awk" "$report.csv" >"$report.kernels.txt" || return
    finding+="$model $(tail -n 1 "$report.kernels.txt"); "
    echo "${finding%; }"
  done
}

prediction() {
  local timed
  for model in "${models[@]}"; do
    timed=$work/own_speed.$model.defaults.txt
    measure defaults "$model" || return
    iso-calibrate "${job[@]}" --device "$device" --seconds 1 --tune-engines=false \
      --out "$work/$PART.$model.toml" --overwrite || return
    finding+=$(iso-sim "${job[@]}" --json --no-eval --cluster "$work/$PART.$model.toml" | tr -d ',' |
      awk -v model="$model" -v batch=$batch -v memory="$(peak_memory <"$timed")" \
        -v speed="$(images_per_second <"$timed")" '
        /"step_seconds"/ { step = $2 }
        /"peak_bytes"/ { peak = $2 }
        END { printf "%s %.1f ms and %.2f GiB, measured %.1f ms and %s; ",
                model, 1000 * step, peak / 2^30, 1000 * batch / speed, memory }') || return
    echo "${finding%; }"
  done
}

# against MODE LEAST: our speed on the default flags over PyTorch's. A rehearsal only has to run.
against() {
  require_pytorch
  local status=0 least=$2 ratio
  ((!rehearses)) || least=0
  for model in "${models[@]}"; do
    measure defaults "$model"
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
