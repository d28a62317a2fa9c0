#!/usr/bin/env bash
# Prints a Python that can build and test the package, and makes one if need be.
#   install-python.sh BUILD_FOLDER PACKAGES TORCH
set -euo pipefail

if [[ $2 != 1 ]]; then
  command -v python3
  exit
fi

venv=$(realpath -m "$1")/python-venv
lists=(python)
[[ $3 != 1 ]] || lists+=(torch)
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
for list in "${lists[@]}"; do
  cmp -s ".ci/$list-requirements.txt" "$venv/$list.txt" && continue
  echo "Installing with pip into $venv (PACKAGES=0 skips this):" $(<".ci/$list-requirements.txt") >&2
  "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check -r ".ci/$list-requirements.txt" >&2
  cp ".ci/$list-requirements.txt" "$venv/$list.txt"
done
echo "$venv/bin/python"
