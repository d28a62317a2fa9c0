#!/usr/bin/env bash
# Fetches what a CUDA build lacks into the build folder, and prints the path of nvcc.
#   install-cuda.sh BUILD_FOLDER FETCH(1|0)
set -euo pipefail

build=$(realpath -m "$1")
fetch=$2
frontend=nvidia-cudnn-frontend==1.18.0
compiler=(nvidia-cuda-nvcc==13.3.73 nvidia-nvvm==13.3.73 nvidia-cuda-crt==13.3.73
  nvidia-cuda-cccl==13.3.3.4.1 nvidia-cuda-runtime==13.3.29)
libraries=(nvidia-cuda-nvrtc==13.0.88 nvidia-cublas==13.1.0.3 nvidia-cudnn-cu13==9.19.0.56
  nvidia-nccl-cu13==2.28.9)

# install FOLDER PACKAGE...: NVIDIA's own wheels, unpacked.
install() {
  local folder=$build/$1
  shift
  [[ $fetch == 1 && $(cat "$folder/installed.txt" 2>/dev/null) != "$*" ]] || return 0
  echo "Installing with pip into $folder (PACKAGES=0 skips this): $*" >&2
  rm -rf "$folder"
  python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-deps \
    --only-binary=:all: --target "$folder" "$@" >&2
  echo "$*" >"$folder/installed.txt"
}

# Prints the folder above the one with cuBLASLt's header. Fails unless nvcc finds all libraries' headers.
libraries_of() {
  printf '#include <%s>\n' cudnn.h nccl.h cublasLt.h | "$1" -E -x cu - 2>/dev/null |
    sed -n 's|^# 1 "\(.*\)/include/cublasLt.h".*|\1|p' | tail -n 1
}

install_toolkit() {
  install cuda-toolkit "$@"
  ln -sfn lib "$build/cuda-toolkit/nvidia/cu13/lib64" # where nvcc looks
  nvcc=$build/cuda-toolkit/nvidia/cu13/bin/nvcc
}

install cudnn-frontend "$frontend"

nvcc=${CUDACXX:-$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc || true)}
if [[ $fetch != 1 ]]; then
  :
elif ! system=$(libraries_of "$nvcc"); then
  install_toolkit "${compiler[@]}" "${libraries[@]}"
elif [[ -z ${CUDACXX:-} && $("$nvcc" --version) == *"release 13."[012],* ]]; then
  # These can miscompile nested branches (NVIDIA's fault 6111901). The libraries stay the system's.
  install_toolkit "${compiler[@]}"
  ln -sfn "$system" "${nvcc%/bin/*}/system"
  # Copies, since beside the originals they would include the older runtime's headers.
  find -L "$system/include" -maxdepth 1 -regex '.*/\(cublas\|cudnn\|nccl\|nvrtc\)[^/]*\.h' \
    -exec cp -uL -t "${nvcc%/bin/*}/include" {} +
fi
echo "${nvcc:-nvcc}"
