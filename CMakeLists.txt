cmake_minimum_required(VERSION 3.22)
file(STRINGS include/isotrain/version.h version REGEX kVersion)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(isotrain VERSION ${version} LANGUAGES C CXX)

option(ISOTRAIN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ISOTRAIN_CUDA "Build the CUDA backend" OFF)
option(ISOTRAIN_PYTHON "Build the Python package" OFF)
option(ISOTRAIN_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)  # the CUDA plugin links the same libraries
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

include(cmake/compile_time.cmake)

# Equal bits need every operation rounded as it is written, so no multiply-add may be fused.
set(host_flags -ffp-contract=off -fno-math-errno -fno-semantic-interposition
  -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${ISOTRAIN_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>")

set(MPI_CXX_SKIP_MPICXX ON)
set(HDF5_PREFER_PARALLEL OFF)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(GIF 5 REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(JPEG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(PNG REQUIRED)
find_package(Threads REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(EXIF REQUIRED IMPORTED_TARGET GLOBAL libexif)
pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET GLOBAL libhwy>=1.0.3)
pkg_check_modules(WEBP REQUIRED IMPORTED_TARGET GLOBAL libwebpdemux libwebp)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
include(cmake/libcsv.cmake)

# Makes the library iso_NAME of all sources in and below a folder. USES names the other folders that
# it may call, and LINKS the outside libraries, which stay private to it. VECTORS marks one whose
# loops should become vector instructions. COOL and COLD mark one that is optimized less, as
# cmake/compile_time.cmake explains, and COOL_PARTS such sources of another.
function(add_folder name folder)
  cmake_parse_arguments(ARG "COOL;COLD;VECTORS" COOL_PARTS "USES;LINKS;WITHOUT" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(file IN LISTS ARG_WITHOUT)
    list(FILTER sources EXCLUDE REGEX "/${file}$")
  endforeach()
  list(TRANSFORM ARG_USES PREPEND iso_)
  if(ARG_COOL_PARTS)
    set(parts ${sources})
    list(FILTER parts INCLUDE REGEX "/${folder}/(${ARG_COOL_PARTS})")
    list(REMOVE_ITEM sources ${parts})
    add_library(iso_${name}_cool OBJECT ${parts})
    target_link_libraries(iso_${name}_cool PRIVATE ${ARG_USES} ${ARG_LINKS})
    target_compile_options(iso_${name}_cool PRIVATE ${cool_flags})
    use_headers(plain_headers iso_${name}_cool)
    list(APPEND sources $<TARGET_OBJECTS:iso_${name}_cool>)
  endif()
  add_library(iso_${name} STATIC ${sources})
  target_link_libraries(iso_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LINKS})
  if(ARG_COOL)
    target_compile_options(iso_${name} PRIVATE ${cool_flags})
  elseif(ARG_COLD)
    target_compile_options(iso_${name} PRIVATE ${cold_flags})
  endif()
  if(ARG_VECTORS)
    target_compile_options(iso_${name} PRIVATE ${vector_flags} -fopenmp-simd)
    use_headers(vector_headers iso_${name})
  else()
    use_headers(plain_headers iso_${name})
  endif()
endfunction()

# The build type Quick optimizes nothing else.
set(vector_flags $<$<CONFIG:Release,Quick>:-O3> -fno-trapping-math)
string(REGEX MATCH "x86_64|AMD64" is_x86 ${CMAKE_SYSTEM_PROCESSOR})
if(is_x86)
  list(APPEND vector_flags -march=x86-64-v3 -mprefer-vector-width=512)
endif()
add_headers(plain_headers)
add_headers(vector_headers FLAGS ${vector_flags} -fopenmp-simd ALSO $<$<BOOL:${is_x86}>:<immintrin.h$<ANGLE-R>>)

# The layers, from the lowest up. .ci/layers.py holds the includes to the same order.
add_folder(base src/base LINKS ${XXHASH_LIBRARY} libcsv Eigen3::Eigen ${CMAKE_DL_LIBS})
target_include_directories(iso_base PUBLIC include src .)
target_link_libraries(iso_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
file(GLOB numerics CONFIGURE_DEPENDS src/base/numerics/*.cpp)
set_source_files_properties(${numerics} PROPERTIES COMPILE_OPTIONS "${vector_flags}"
  SKIP_PRECOMPILE_HEADERS ON)

add_folder(config src/config COLD USES base LINKS CLI11::CLI11 tomlplusplus::tomlplusplus)
add_folder(ir src/ir USES config)
add_folder(io src/io COOL USES config LINKS HDF5::HDF5 Eigen3::Eigen)
add_folder(models src/models COOL USES ir io)
add_folder(data src/data VECTORS USES ir io
  COOL_PARTS "lists/|image_f|open_data|pickle|shard"
  LINKS GIF::GIF JPEG::JPEG LibArchive::LibArchive PkgConfig::EXIF PkgConfig::WEBP PNG::PNG ZLIB::ZLIB)
add_folder(compiler src/compiler USES ir)
add_folder(workload src/workload COOL USES compiler data models)

add_folder(backend src/backend VECTORS USES compiler WITHOUT "cuda/.*"
  LINKS PkgConfig::HIGHWAY Threads::Threads ${CMAKE_DL_LIBS})
# Highway compiles the vector kernels for AVX2 and AVX-512, or else for the compiler's own target.
if(is_x86)
  target_compile_definitions(iso_backend PRIVATE HWY_DISABLE_PCLMUL_AES
    "HWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_AVX3|HWY_EMU128|HWY_SCALAR))")
else()
  target_compile_definitions(iso_backend PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()
# Highway includes a source again for each instruction set, so such a source is a batch by itself.
get_target_property(sources iso_backend SOURCES)
foreach(source IN LISTS sources)
  file(STRINGS ${source} includes_itself REGEX HWY_TARGET_INCLUDE)
  if(includes_itself)
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endforeach()
# So is this one, which the CUDA backend has too.
set_source_files_properties(src/backend/common/kernel_table.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# MPI is a library by itself, so that iso-sim and iso-check do without it.
add_folder(comm src/comm USES compiler WITHOUT "mpi_.*")
add_library(iso_mpi STATIC src/comm/mpi_ring.cpp src/comm/mpi_transport.cpp)
target_link_libraries(iso_mpi PUBLIC iso_comm PRIVATE MPI::MPI_CXX)
use_headers(plain_headers iso_mpi)

add_folder(runtime src/runtime USES backend comm LINKS Threads::Threads)
add_folder(train src/train COOL USES runtime workload LINKS Threads::Threads)
add_folder(sim sim USES workload LINKS Threads::Threads
  COOL_PARTS "output/|study/|cluster|validity|whole_run|run_costs")

add_folder(check src/tools/check COOL USES workload sim)
add_folder(report src/tools/report COLD USES check)
add_folder(audit src/tools/audit COLD USES check train)
add_folder(dump src/tools/dump COLD USES check train)
add_folder(calibrate src/tools/calibrate COLD USES train sim)

add_folder(commands src/commands COLD USES audit LINKS Threads::Threads)

# What a program that includes <isotrain/isotrain.h> links. Wherever it lies, it finds the presets.
add_folder(api src/api COOL USES commands mpi LINKS Threads::Threads)
target_compile_features(iso_api PUBLIC cxx_std_20)
file(CONFIGURE OUTPUT links/build_folder.cpp CONTENT
  "extern \"C\" const char* isotrain_build_folder() { return R\"(${PROJECT_BINARY_DIR})\"; }\n")
add_library(iso_in_build INTERFACE)
target_sources(iso_in_build INTERFACE ${PROJECT_BINARY_DIR}/links/build_folder.cpp)
target_link_libraries(iso_in_build INTERFACE iso_api)
add_library(isotrain::isotrain ALIAS iso_in_build)

add_executable(iso-train apps/iso_train.cpp)
target_link_libraries(iso-train PRIVATE iso_commands iso_mpi)
add_executable(iso-calibrate apps/iso_calibrate.cpp)
target_link_libraries(iso-calibrate PRIVATE iso_calibrate iso_mpi)
add_executable(iso-check apps/iso_check.cpp)
target_link_libraries(iso-check PRIVATE iso_commands)
add_executable(iso-dump apps/iso_dump.cpp)
target_link_libraries(iso-dump PRIVATE iso_dump iso_mpi)
add_dependencies(iso-check iso-dump)
add_executable(iso-report apps/iso_report.cpp)
target_link_libraries(iso-report PRIVATE iso_report)
add_executable(iso-sim apps/iso_sim.cpp)
target_link_libraries(iso-sim PRIVATE iso_commands)
foreach(program iso-train iso-calibrate iso-check iso-dump iso-report iso-sim)
  target_compile_options(${program} PRIVATE ${cold_flags})
  use_headers(plain_headers ${program})
endforeach()

add_subdirectory(experiments)

if(ISOTRAIN_CUDA OR ISOTRAIN_TESTS)
  add_subdirectory(src/backend/cuda)
endif()
if(ISOTRAIN_CUDA)
  add_dependencies(iso-train isotrain-cuda)
else()
  file(REMOVE ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/libisotrain-cuda.so)  # it would go out of date
endif()

# The binaries look for their data in ../share/isotrain.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/data ${PROJECT_BINARY_DIR}/share/isotrain SYMBOLIC)

if(ISOTRAIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_dependencies(iso-tests iso-report)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
  if(ISOTRAIN_PYTHON)
    add_subdirectory(src/python)
  endif()
endif()
