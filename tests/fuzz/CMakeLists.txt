# A project by itself, for Clang: only the parsers and what they call, so that it builds in minutes
# and needs no MPI. .ci/fuzz.sh runs it.
cmake_minimum_required(VERSION 3.22)
project(isotrain-fuzz LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
get_filename_component(root ../.. ABSOLUTE)

find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(GIF 5 REQUIRED)
find_package(JPEG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(PHOTOS REQUIRED IMPORTED_TARGET libexif libwebpdemux libwebp)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
include(${root}/cmake/libcsv.cmake)

set(sources
  src/data/bmp.cpp src/data/cifar.cpp src/data/dataset.cpp src/data/decode.cpp
  src/data/exif.cpp src/data/gif.cpp src/data/idx.cpp src/data/image_files.cpp
  src/data/image_folder.cpp src/data/jpeg.cpp src/data/pickle.cpp src/data/png.cpp
  src/data/shards.cpp src/data/shard_names.cpp src/data/webp.cpp src/config/rand_augment.cpp src/models/architecture.cpp
  src/models/json_settings.cpp src/base/numerics/random.cpp src/compiler/passes/v_schedules.cpp
  src/io/safetensors.cpp src/config/cli/json_text.cpp src/config/layout.cpp src/config/cli/option.cpp
  src/base/numerics/hash.cpp src/compiler/passes/schedule.cpp src/compiler/passes/schedule_file.cpp
  src/compiler/passes/timeline.cpp tests/harness/files.cpp)
list(TRANSFORM sources PREPEND ${root}/)
file(GLOB base CONFIGURE_DEPENDS ${root}/src/base/*.cpp ${root}/src/ir/*.cpp ${root}/src/ir/ops/*.cpp
  ${root}/src/ir/primitives/*.cpp ${root}/src/ir/scratch/*.cpp ${root}/src/models/layers/*.cpp
  ${root}/src/models/file/*.cpp ${root}/src/data/lists/*.cpp)

add_executable(iso-fuzz entry.cpp targets.cpp ${sources} ${base})
target_include_directories(iso-fuzz PRIVATE ${root} ${root}/include ${root}/src)
target_compile_definitions(iso-fuzz PRIVATE _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(iso-fuzz PRIVATE -O1 -gline-tables-only -Wno-deprecated-declarations
  ${sanitizers})
target_link_options(iso-fuzz PRIVATE ${sanitizers})
target_link_libraries(iso-fuzz PRIVATE Eigen3::Eigen fmt::fmt GIF::GIF JPEG::JPEG
  LibArchive::LibArchive nlohmann_json::nlohmann_json PkgConfig::PHOTOS PNG::PNG
  ZLIB::ZLIB libcsv ${XXHASH_LIBRARY})
