#!/usr/bin/env bash
# Installs the Debian packages that are missing.   install-packages.sh aarch64|benchmark|build|bundle|cuda|deb|lint|python|slurm
set -euo pipefail

case ${1:-} in
  aarch64) packages=(g++-aarch64-linux-gnu qemu-user) ;;
  benchmark) packages=(libdnnl-dev) ;;
  build)
    packages=(g++ make cmake ninja-build ccache pkg-config openmpi-bin libopenmpi-dev libhdf5-dev
      libhwy-dev libeigen3-dev libcli11-dev libtomlplusplus-dev nlohmann-json3-dev libfmt-dev
      libxxhash-dev zlib1g-dev libarchive-dev libjpeg-dev libpng-dev libwebp-dev libgif-dev
      libexif-dev libcsv-dev libgtest-dev
      libboost-context-dev dataset-fashion-mnist)
    ;;
  bundle) packages=(xz-utils) ;;
  cuda) packages=(python3-pip) ;;
  deb) packages=(dpkg-dev file) ;;
  lint) packages=(clang-22 clang-format-19 clang-tidy-22 python3-venv) ;;
  python) packages=(python3-dev python3-venv) ;;
  slurm) packages=(slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge iproute2) ;;
  *)
    echo "usage: $0 aarch64|benchmark|build|bundle|cuda|deb|lint|python|slurm" >&2
    exit 2
    ;;
esac

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian, so nothing is installed. You need: ${packages[*]}"
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing, and there is no sudo. As root, run:" >&2
    echo "  apt-get update && apt-get install ${missing[*]}" >&2
    exit 2
  fi
  as_root=(sudo)
fi

echo "Installing with apt-get (PACKAGES=0 skips this): ${missing[*]}"
# One unreachable repository should not stop packages that come from another.
"${as_root[@]}" apt-get update -qq || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}"
