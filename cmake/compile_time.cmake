# What keeps the build short.

# A library's sources are compiled together, so that headers are parsed and templates instantiated
# once for all of them. Names in their unnamed namespaces must therefore differ.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile the sources of a library in batches")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 26)

find_program(CCACHE ccache)
if(CCACHE)
  # The batches lie in the build folder, and another build folder should find them in the cache.
  # With CCACHE_DEPEND a miss is not preprocessed first. Precompiled headers need the sloppiness,
  # and with CCACHE_INODECACHE they are hashed once.
  set(cached env CCACHE_BASEDIR=${PROJECT_BINARY_DIR} CCACHE_DEPEND=1 CCACHE_INODECACHE=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${cached})
endif()

# GCC collects its garbage only from 1 GiB on, which most batches never reach.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1048576>)

# Neither a step nor the planner's search spends its time in cool code. These passes are the dearest
# of GCC's -O1, and gain it little.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(skipped_passes -fno-tree-pta -fno-ipa-modref -fno-tree-dse -fno-dse -fno-tree-dominator-opts)
  # Without them, GCC warns of paths that cannot be taken.
  set(false_alarms -Wno-maybe-uninitialized -Wno-stringop-overflow)
endif()
set(cool_flags $<$<CONFIG:Release>:-O1> ${skipped_passes} ${false_alarms})
# Cold code reads options, calls the rest and prints.
set(cold_flags $<$<CONFIG:Release>:-Og> ${false_alarms})

# Precompiles the headers that nearly all sources include. A target that is compiled for the same
# processor takes them with use_headers.
function(add_headers name)
  cmake_parse_arguments(ARG "" "" "ALSO;FLAGS" ${ARGN})
  file(CONFIGURE OUTPUT links/no_code.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/links/no_code.cpp)
  target_link_libraries(${name} PRIVATE fmt::fmt)
  target_compile_options(${name} PRIVATE ${ARG_FLAGS})
  target_precompile_headers(${name} PRIVATE <algorithm> <chrono> <cmath> <filesystem> <fstream>
    <functional> <map> <memory> <numeric> <optional> <ranges> <set> <span> <unordered_map>
    <fmt/format.h> ${ARG_ALSO})
endfunction()

function(use_headers name)
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM ${name})
    target_compile_options(${target} PRIVATE -fPIC)  # as the headers were, also for a program
  endforeach()
endfunction()
