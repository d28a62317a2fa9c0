#!/usr/bin/env bash
# Runs the tests under ASan and UBSan, and those with threads under TSan. Each has a build of its
# own, inside the build folder.
#   sanitize.sh BUILD_FOLDER [address|thread]
set -euo pipefail
cd "$(dirname "$0")/.."

build=${1:?usage: $0 BUILD_FOLDER [address|thread]}
mkdir -p "$build"
build=$(realpath "$build")

# A sanitizer's shadow memory spoils what these measure.
measuring='EachZeroStageLowersTheMeasuredMemory|CheckPredictsEveryLayoutsMemory'
measuring+='|KeepsItsMemoryFlat|BeyondTwoToThe31Elements'
# The threads of a CPU rank, the loaders, the search and the watchdog.
threaded='RealThreads|^Loading\.|^Step\.|^Formats\.Augmented|^Search\.|^Watchdog\.'
threaded+='|ACalibrationCovers|CheckSweepsWithoutMpi'

# GCC 12's sanitizers cannot start in the widest random address spaces of newer kernels.
fixed_addresses=()
if setarch -R true 2>/dev/null; then fixed_addresses=(setarch -R); fi

# check NAME FLAGS CTEST_ARGUMENTS...
check() {
  local folder=$build/sanitize-$1 flags="-O1 -g1 -fno-omit-frame-pointer $2" status=0
  shift 2
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitize \
    -DCMAKE_CXX_FLAGS="$flags" -DISOTRAIN_CUDA=OFF -DISOTRAIN_TEST_SECONDS=1800
  cmake --build "$folder" --target iso-tests cuda-tests --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
  rm -f "$folder"/finding.*
  "${fixed_addresses[@]}" ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure \
    --no-tests=error "$@" || status=1
  # These also come from a child process whose failure its test expected for another reason.
  for finding in "$folder"/finding.*; do
    if grep -qs -e '^SUMMARY' -e 'runtime error' "$finding"; then
      cat "$finding"
      status=1
    fi
  done
  return $status
}

address() {
  local folder=$build/sanitize-address
  # Open MPI leaks, in modules that are gone by the time of the report, so no suppression can name
  # them. iso-sim and iso-tests run the same training without it.
  mkdir -p "$folder"
  for program in iso-train iso-calibrate iso-dump zero-consistency; do
    echo detect_leaks=0 >"$folder/$program.options"
  done
  # A death test faults on purpose, and the emulated GPU's fibers switch stacks unannounced.
  export ASAN_OPTIONS="handle_segv=0:detect_stack_use_after_return=0:log_path=$folder/finding"
  ASAN_OPTIONS+=":include_if_exists=$folder/%b.options"
  export UBSAN_OPTIONS="print_stacktrace=1:log_path=$folder/finding"
  check address "-fsanitize=address,undefined -fno-sanitize-recover=undefined -D_GLIBCXX_ASSERTIONS" \
    --exclude-regex "$measuring"
}

thread() {
  local folder=$build/sanitize-thread
  # These libraries are not instrumented, so TSan sees their accesses and not their locks.
  mkdir -p "$folder"
  printf 'race:%s\n' libmpi libopen-pal libopen-rte libpmix libevent mca_ >"$folder/suppressions"
  printf 'deadlock:%s\n' libopen-pal libpmix mca_ >>"$folder/suppressions"
  export TSAN_OPTIONS="suppressions=$folder/suppressions:log_path=$folder/finding"
  check thread -fsanitize=thread --tests-regex "$threaded"
}

case ${2:-both} in
  address | thread) "$2" ;;
  both)
    address
    thread
    ;;
  *)
    echo "usage: $0 BUILD_FOLDER [address|thread]" >&2
    exit 2
    ;;
esac
