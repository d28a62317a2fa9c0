#!/usr/bin/env bash
# Checks all C++ and Python, or formats it.   lint.sh BUILD_FOLDER lint|format
# ANALYZE=1 adds Clang's static analyzer, which doubles the time.
set -euo pipefail

build=$1
folders=(apps data examples experiments include sim src tests)
mapfile -t cpp < <(find "${folders[@]}" -regex '.*\.\(cpp\|h\|cu\|cuh\|inc\)' | sort)
mapfile -t python < <(find .ci "${folders[@]}" -name '*.py' -o -name '*.pyi' | sort)

venv=$build/lint-venv
if ! cmp -s .ci/lint-requirements.txt "$venv/installed.txt"; then
  echo "Installing ruff and mypy into $venv"
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check -r .ci/lint-requirements.txt
  cp .ci/lint-requirements.txt "$venv/installed.txt"
fi

if [[ $2 == format ]]; then
  clang-format-19 -i "${cpp[@]}"
  "$venv/bin/ruff" format "${python[@]}"
  exit
fi

"$venv/bin/python" -B .ci/layers_test.py --quiet
"$venv/bin/python" .ci/layers.py
clang-format-19 --dry-run --Werror "${cpp[@]}"
"$venv/bin/ruff" format --check "${python[@]}"
"$venv/bin/ruff" check "${python[@]}"
# The package is checked against NumPy's types and, where it is installed, PyTorch's.
if [[ -x $build/python-venv/bin/python ]]; then
  "$venv/bin/mypy" --no-error-summary --python-executable "$build/python-venv/bin/python" \
    --cache-dir "$build/mypy-cache" src/python/isotrain
fi
for script in "${python[@]}"; do  # one by one, since some share a name
  [[ $script == src/python/* || $script == tests/python/* ]] || "$venv/bin/mypy" --no-error-summary "$script"
done

# clang-tidy is slow, so a file that passed is skipped until it, a header of the project that it
# includes, or the checks change. Versions before 22 also walk the system's headers, and take several
# times as long.
tidy() {
  local inputs stamp report config=()
  [[ $1 != "$(realpath "$build")"/* ]] || config=(--config-file=.clang-tidy)
  mapfile -t inputs < <(g++ -std=c++20 -MM -MG -Itests/stand_in/kernels -Iinclude -Isrc -I. "$1" | tr ' ' '\n' |
    grep -E '^(apps|examples|experiments|include|sim|src|tests)/')
  [[ $ANALYZE == 1 ]] || config+=('--checks=-clang-analyzer-*')
  stamp=$build/lint-passed/$(cat "$1" "${inputs[@]}" {.,tests}/.clang-tidy - <<<"$ANALYZE" | sha256sum)
  [[ -e ${stamp%% *} ]] && return
  if ! report=$(clang-tidy-22 -p "$build" "${config[@]}" --quiet "$1" 2>&1); then
    echo "$report"
    return 1
  fi
  touch "${stamp%% *}"
}
export -f tidy
export build ANALYZE=${ANALYZE:-0}
mkdir -p "$build/lint-passed"
# What this build compiles as C++. The CUDA kernels are among that, through the stand-in.
sed -n 's/^ *"file": "\(.*\.cpp\)",\?$/\1/p' "$build/compile_commands.json" | sort -u |
  grep -v -e /links/ -e /nanobind/ | xargs -d '\n' -P "$(nproc)" -n 1 bash -c 'tidy "$1"' tidy
echo "lint: ${#cpp[@]} C++ and ${#python[@]} Python files are clean"
