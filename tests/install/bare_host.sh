#!/usr/bin/env bash
# Runs the GPU check from its archive in a chroot that has only a shell's usual tools, cuDNN and
# NVRTC, with the stand-in for a card. It needs root or user namespaces.   bare_host.sh BUILD_FOLDER
set -euo pipefail

build=$(realpath "$1")
if [[ ${2:-} != --unshared ]]; then
  host=$(mktemp -d)
  trap 'rm -rf --one-file-system "$host"' EXIT
  as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  # The mounts are not seen from here, and end with the namespace.
  unshare "${as_root[@]}" --mount --propagation private "$0" "$build" --unshared "$host"
  exit
fi

cd "$3"
mkdir -p bin usr/bin dev proc tmp nvidia stand-in "any path"
libraries_of() { ldd "$@" | awk '/^\t/ { print $2 == "=>" ? $3 : $1 }' | grep ^/ | sort -u; }
for tool in sh bash env awk grep sed tar gzip cat cp dirname find mkdir mktemp mv nproc realpath rm sort \
  tail tee timeout tr wc; do
  cp -L "$(command -v $tool)" bin
done
cp bin/env usr/bin
libraries_of bin/* | xargs cp -L --parents -t .

# The stand-in's own needs stay apart from the bundle's libraries, but for those that both have.
plugin=$build/stand-in/libisotrain-cuda.so
cp -L "$plugin" "$build/stand-in/libcuda.so.1" $(libraries_of "$plugin" | grep libboost) stand-in
for folder in $(libraries_of "$plugin" | grep -E 'libcudnn|libnvrtc' | xargs dirname | sort -u); do
  for library in "$folder"/lib{cudnn,nvrtc,cublas}*.so.*; do
    [[ -e $library && ! -e nvidia/${library##*/} ]] || continue
    : >"nvidia/${library##*/}"
    mount --bind -o ro "$library" "nvidia/${library##*/}"
  done
done
mount --rbind /dev dev
mount --rbind /proc proc

tar -C "any path" -xf "$build/isotrain-gpu-check.tar.xz"
env -i PATH=/bin LD_LIBRARY_PATH=/nvidia:/stand-in ISOTRAIN_CUDA_PLUGIN=/stand-in/libisotrain-cuda.so \
  OUT=/tmp/out ${PARTS:+"PARTS=$PARTS"} ${EVERY:+"EVERY=$EVERY"} "$(command -v chroot)" . "/any path/isotrain-gpu-check/run.sh" || {
  tar -C tmp -xf tmp/out/gpu-check.tar.gz
  for part in $(awk '$2 == "FAIL" || $2 == "TIMEOUT" { print $1 }' tmp/out/table.txt); do
    grep -h -A 8 ': Failure$' tmp/gpu-check/"$part".*txt || tail -n 20 tmp/gpu-check/"$part".*txt
  done
  exit 1
}
[[ -n ${PARTS:-} ]] || for file in device.json 'prediction.*.toml' 'own_speed.*.defaults.profile.txt' log.h5; do
  tar -xOf tmp/out/gpu-check.tar.gz --wildcards "*/$file" | grep -c . >/dev/null
done
