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
# A folder at a time, since scripts in different folders share names.
for folder in $(dirname "${python[@]}" | sort -u | grep -vE '^(src|tests)/python'); do
  "$venv/bin/mypy" --no-error-summary "$folder"/*.py
done

# The CUDA kernels are among what it checks, through the stand-in. Versions of clang-tidy before 22
# also walk the system's headers, and take several times as long.
"$venv/bin/python" .ci/tidy.py "$build"
echo "lint: ${#cpp[@]} C++ and ${#python[@]} Python files are clean"
