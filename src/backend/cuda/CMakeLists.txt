# libisotrain-cuda.so, which the binaries load from their own folder when they want a GPU.

# Its host code, which the stand-in links too. Without CUDA, the stand-in has the declarations.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(NOT ISOTRAIN_CUDA)
  list(FILTER sources EXCLUDE REGEX "/cudnn_graphs.cpp$")
endif()
add_library(iso_cuda_host OBJECT ${sources} ../common/kernel_table.cpp)
target_link_libraries(iso_cuda_host PUBLIC iso_compiler)
target_compile_options(iso_cuda_host PRIVATE ${cool_flags})  # a step is launched from graphs
use_headers(plain_headers iso_cuda_host)
if(NOT ISOTRAIN_CUDA)
  return()
endif()

set(ISOTRAIN_ARCHS "" CACHE STRING "The only GPUs to build for, such as 90 or 80 100")
set(architectures_are_given "${CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}")
if(NOT architectures_are_given)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # machine code for both, and PTX for what comes later
endif()
if(CCACHE)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${cached})
endif()
enable_language(CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")  # the level is that of the host code alone
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  if(NOT architectures_are_given)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real)
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13.3)
    message(WARNING "nvcc ${CMAKE_CUDA_COMPILER_VERSION} can miscompile nested branches; see docs/gpu.md")
  endif()
endif()
if(ISOTRAIN_ARCHS)
  if(NOT ISOTRAIN_ARCHS MATCHES "^[0-9]+( [0-9]+)*$")
    message(FATAL_ERROR "ARCHS is '${ISOTRAIN_ARCHS}'; give compute capabilities, as in ARCHS=90 or ARCHS='80 100'")
  endif()
  string(REPLACE " " "-real;" CMAKE_CUDA_ARCHITECTURES "${ISOTRAIN_ARCHS}-real")
endif()
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2 on
set(CMAKE_CUDA_EXTENSIONS OFF)

# A toolkit from Python's wheels keeps each library in a folder of its own, without a plain .so.
get_filename_component(toolkit ${CMAKE_CUDA_COMPILER} DIRECTORY)
get_filename_component(toolkit ${toolkit} DIRECTORY)
set(hints HINTS ${toolkit} ${toolkit}/../cudnn ${toolkit}/../nccl)
if(IS_SYMLINK ${toolkit}/system)  # only the compiler has been fetched
  file(READ_SYMLINK ${toolkit}/system system)
  list(APPEND hints ${system})
endif()
find_library(CUBLASLT_LIBRARY NAMES cublasLt libcublasLt.so.13 ${hints} PATH_SUFFIXES lib lib64 REQUIRED)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 ${hints} PATH_SUFFIXES lib lib64 REQUIRED)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 ${hints} PATH_SUFFIXES lib lib64 REQUIRED)
find_library(NVRTC_LIBRARY NAMES nvrtc libnvrtc.so.13 ${hints} PATH_SUFFIXES lib lib64 REQUIRED)
find_path(CUDNN_INCLUDE_DIR cudnn.h ${hints} PATH_SUFFIXES include REQUIRED)
find_path(NCCL_INCLUDE_DIR nccl.h ${hints} PATH_SUFFIXES include REQUIRED)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
  HINTS ${PROJECT_BINARY_DIR}/cudnn-frontend/include REQUIRED)

target_include_directories(iso_cuda_host SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
  ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
set_source_files_properties(cudnn_graphs.cpp PROPERTIES COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)

# CMake makes no batches of CUDA sources. The product stays by itself, for its own flags.
file(GLOB kernels CONFIGURE_DEPENDS *.cu)
list(FILTER kernels EXCLUDE REGEX "/gemm.cu$")
set(batches "")
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME)
  if(NOT CMAKE_UNITY_BUILD)
    list(APPEND batches ${kernel})
  elseif(name STRLESS "layer")
    string(APPEND first_batch "#include \"backend/cuda/${name}\"\n")
  else()
    string(APPEND second_batch "#include \"backend/cuda/${name}\"\n")
  endif()
endforeach()
if(CMAKE_UNITY_BUILD)
  foreach(batch first_batch second_batch)
    file(CONFIGURE OUTPUT ${batch}.cu CONTENT "${${batch}}")
    list(APPEND batches ${CMAKE_CURRENT_BINARY_DIR}/${batch}.cu)
  endforeach()
endif()
add_library(isotrain-cuda MODULE gemm.cu ${batches})
set_target_properties(isotrain-cuda PROPERTIES
  CUDA_STANDARD 20 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(isotrain-cuda PRIVATE
  iso_cuda_host ${CUBLASLT_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY} ${NVRTC_LIBRARY})
target_link_options(isotrain-cuda PRIVATE LINKER:--no-undefined)

# As on the host, no multiply-add is fused unless it is written so.
set(device_flags --fmad=false --extended-lambda --expt-relaxed-constexpr
  -Xcompiler=-ffp-contract=off,-Wall,-Wextra
  $<$<BOOL:${ISOTRAIN_WERROR}>:--Werror=all-warnings>)
target_compile_options(isotrain-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${device_flags}>")
# The ordered product's sums must stay in registers.
set_source_files_properties(gemm.cu PROPERTIES
  COMPILE_OPTIONS "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage")
