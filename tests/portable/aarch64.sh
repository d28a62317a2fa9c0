#!/usr/bin/env bash
# Builds iso-train for aarch64, and runs the golden jobs under qemu.   aarch64.sh BUILD_FOLDER
#
# Debian's arm64 libraries are unpacked into the build folder, and nothing of them is installed.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
build=$(realpath -m "$1")/aarch64
sysroot=$build/sysroot
libraries=$sysroot/usr/lib/aarch64-linux-gnu

if [[ ! -e $sysroot/complete ]]; then
  mkdir -p "$build"/apt/{lists,archives}/partial "$sysroot"
  : >"$build/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o "Dir::State=$build/apt" -o "Dir::State::status=$build/apt/status" -o "Dir::Cache=$build/apt"
    -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update || true # one unreachable repository should not stop the others
  "${apt[@]}" install -y --download-only --no-install-recommends libstdc++-12-dev libopenmpi-dev \
    libhdf5-dev libhwy-dev libeigen3-dev libcli11-dev libtomlplusplus-dev nlohmann-json3-dev \
    libfmt-dev libxxhash-dev zlib1g-dev libarchive-dev libjpeg-dev libpng-dev libwebp-dev \
    libgif-dev libexif-dev libcsv-dev
  for package in "$build"/apt/archives/lib*.deb "$build"/apt/archives/{zlib,nlohmann,linux-libc}*.deb; do
    dpkg-deb -x "$package" "$sysroot"
  done
  # A link that starts at / must stay inside.
  find "$sysroot" -type l -lname '/*' -printf '%l\0%p\0' |
    while IFS= read -rd '' target && IFS= read -rd '' link; do ln -sfn "$sysroot$target" "$link"; done
  rm -r "$build/apt"
  touch "$sysroot/complete"
fi

# The wrappers that would describe MPI and HDF5 cannot run here. The type Quick optimizes only the
# kernels, which builds much sooner.
PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_LIBDIR=$libraries/pkgconfig:$sysroot/usr/share/pkgconfig \
  cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Quick \
  -DISOTRAIN_TESTS=OFF -DISOTRAIN_WERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_SYSROOT="$sysroot" -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE,PACKAGE}=ONLY \
  -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link=$libraries:$sysroot/lib/aarch64-linux-gnu" \
  -DHDF5_C_COMPILER_EXECUTABLE=/bin/false -DHDF5_C_INCLUDE_DIR="$sysroot/usr/include/hdf5/serial" \
  -DHDF5_hdf5_LIBRARY_RELEASE="$libraries/libhdf5_serial.so" \
  -DMPI_CXX_HEADER_DIR="$libraries/openmpi/include" -DMPI_CXX_LIB_NAMES=mpi \
  -DMPI_mpi_LIBRARY="$libraries/libmpi.so.40"
cmake --build "$build" --target iso-train iso-check
QEMU_LD_PREFIX=$sysroot RUNNER=qemu-aarch64 "$root/tests/portable/golden.sh" "$build/bin" --device cpu
