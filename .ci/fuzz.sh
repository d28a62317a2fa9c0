#!/usr/bin/env bash
# Fuzzes the project's own parsers with libFuzzer, under ASan and UBSan.
#   fuzz.sh BUILD_FOLDER [TARGET...]
# FUZZ_SECONDS is the time for each target (60), and FUZZ_CXX a Clang that has libFuzzer.
set -euo pipefail
cd "$(dirname "$0")/.."

build=${1:?usage: $0 BUILD_FOLDER [TARGET...]}/fuzz
shift
targets=("$@")
((${#targets[@]} > 0)) || mapfile -t targets < <(ls tests/fuzz/corpus)

for clang in ${FUZZ_CXX:-clang++-22 clang++-19 clang++} ""; do
  if [[ -z $clang ]]; then
    echo "No Clang with libFuzzer was found; apt-get install clang-22 libclang-rt-22-dev" >&2
    exit 2
  fi
  mkdir -p "$build"
  "$clang" -fsanitize=fuzzer,address -x c++ - -o "$build/probe" 2>/dev/null \
    <<<'extern "C" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }' && break
done
cmake -S tests/fuzz -B "$build" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER="$clang"
cmake --build "$build"

export UBSAN_OPTIONS=print_stacktrace=1
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm  # most parsers read a file
status=0
for target in "${targets[@]}"; do
  # What a run learns stays in the first folder, for the next run.
  mkdir -p "$build/corpus/$target"
  log=$build/$target.log
  if ISOTRAIN_FUZZ=$target "$build/iso-fuzz" "$build/corpus/$target" "tests/fuzz/corpus/$target" \
    -max_total_time="${FUZZ_SECONDS:-60}" -max_len=16384 -timeout=10 -malloc_limit_mb=64 \
    -artifact_prefix="$build/$target-" >"$log" 2>&1; then
    echo "$target: $(tail -n 1 "$log")"
  else
    tail -n 60 "$log"
    echo "$target: failed. Mend it, and keep the input in tests/fuzz/corpus/$target" >&2
    status=1
  fi
done
exit $status
