#!/usr/bin/env bash
# Packs the GPU check for a host that has NVIDIA's libraries and nothing else of ours: the programs
# with their loader, their libraries and a one-machine Open MPI.   bundle.sh BUILD_FOLDER [PLUGIN...]
#
# Each PLUGIN is another build of the backend, which the check times too. An earlier archive is
# replaced only by a whole one.
set -euo pipefail

build=$(realpath "$1")
source_root=$(realpath "$(dirname "$0")/../..")
name=isotrain-gpu-check
most_bytes=$((40 << 20))
work=$(mktemp -d "$build/$name.XXXXXX")
trap 'rm -rf "$work"' EXIT
top=$work/$name
# Not lib, which mpirun would put on the library path of the host's own programs.
mkdir -p "$top"/{bin,plugins,libexec,libraries,components/{mpi,pmix},data,share,tests,experiments/gpu_check}

for program in "$build"/bin/iso-{train,calibrate,check,dump,sim,tests}; do
  strip -o "$top/libexec/${program##*/}" "$program"
done
strip -o "$top/bin/libisotrain-cuda.so" "$build/bin/libisotrain-cuda.so"
for plugin in "${@:2}"; do
  copy=$top/plugins/$(basename "$plugin" .so).so
  [[ ! -e $copy ]] || { echo "Two plugins are named ${copy##*/}; rename one." >&2 && exit 2; }
  strip -o "$copy" "$plugin"
done
cp -L "$(command -v mpirun)" "$top/libexec/mpirun"

# Of Open MPI's components, those for processes that share a machine.
mpi_path() { ompi_info --path "$1" --parsable | cut -d: -f3-; }
cp -rL "$(mpi_path pkgdatadir)" "$top/share/openmpi"
wanted='allocator_|bml_|btl_(self|vader)|coll_(basic|libnbc|self|tuned)|errmgr_|ess_(hnp|pmi)|filem_'
wanted+='|grpcomm_|iof_|odls_default|oob_|plm_isolated|pmix_ext|pml_ob1|regx_|rmaps_round|rml_'
wanted+='|reachable_weighted|routed_|rtc_|schizo_(ompi|orte)|shmem_mmap|state_'
find -L "$(mpi_path pkglibdir)" -regextype posix-extended -regex ".*/mca_($wanted).*\.so" \
  -exec cp -L -t "$top/components/mpi" {} +
pmix=$(ldd "$top"/components/mpi/mca_pmix_*.so | awk '/libpmix/ { print $3 }')
find -L "$(dirname "$(realpath "$pmix")")/pmix" -name 'mca_*.so' -exec cp -L -t "$top/components/pmix" {} +

# NVIDIA's libraries are the host's. They still name the parts that glibc has since merged.
ldd "$top"/libexec/* "$top"/bin/*.so "$top"/components/*/*.so | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(cublas|cudnn|nccl|nvrtc)' | xargs -d '\n' cp -L -t "$top/libraries"
glibc=$(dirname "$(ldd "$top/libexec/iso-train" | awk '/libc\.so/ { print $3 }')")
cp -L "$glibc"/lib{dl.so.2,pthread.so.0,rt.so.1,util.so.1} "$top/libraries"

# The loader lies in bin, because the programs take the folder of /proc/self/exe for their own.
cp -L "$(ldd "$top/libexec/iso-train" | awk '/ld-linux/ { print $1 }')" "$top/bin/ld.so"
for program in "$top"/libexec/*; do
  install "$source_root/experiments/gpu_check/launcher.sh" "$top/bin/${program##*/}"
done

cp -r "$source_root"/data/{clusters,fashion-mnist-sample,recipes} "$top/data"
ln -s ../data "$top/share/isotrain"
cp -r "$source_root/tests/fixtures" "$top/share"
cp -r "$source_root/tests/portable" "$top/tests"
mkdir -p "$top/tests/fixtures"
cp -r "$source_root/tests/fixtures/model_file" "$top/tests/fixtures"  # for a golden job
cp "$source_root/experiments/common.sh" "$top/experiments"
cp "$source_root"/experiments/gpu_check/{README.md,run.sh,*parts.sh,gtests.sh,*.awk,*.py} "$top/experiments/gpu_check"
ln -s experiments/gpu_check/run.sh "$top/run.sh"
cp "$source_root/LICENSE" "$top"

XZ_OPT=${XZ_OPT:--4 -T0} tar -C "$work" --owner=0 --group=0 -cJf "$work/$name.tar.xz" "$name"
bytes=$(stat -c %s "$work/$name.tar.xz")
if ((bytes > most_bytes)); then
  echo "The archive would have $((bytes >> 20)) MiB, and the limit is $((most_bytes >> 20))." >&2
  exit 1
fi
mv "$work/$name.tar.xz" "$build"
echo "$build/$name.tar.xz has $((bytes >> 20)) MiB. On the host, run:"
echo "  python3 -m tarfile -e $name.tar.xz && RUN=1 $name/run.sh"
