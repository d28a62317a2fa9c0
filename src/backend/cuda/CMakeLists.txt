# libisotrain-cuda.so, which the binaries load from their own folder when they want a GPU.

# Its host code, which the stand-in links too. Without CUDA, the stand-in has the declarations.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT ISOTRAIN_CUDA)
  list(FILTER sources EXCLUDE REGEX "/cudnn_graphs.cpp$")
endif()
add_library(iso_cuda_host OBJECT ${sources} ../common/kernel_table.cpp)
target_link_libraries(iso_cuda_host PUBLIC iso_compiler)
if(NOT ISOTRAIN_CUDA)
  return()
endif()

set(architectures_are_given "${CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}")
if(NOT architectures_are_given)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # machine code for both, and PTX for what comes later
endif()
if(CCACHE)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()
enable_language(CUDA)
if(NOT architectures_are_given AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real)
endif()
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2 on
set(CMAKE_CUDA_EXTENSIONS OFF)

# A toolkit from Python's wheels keeps each library in a folder of its own, without a plain .so.
get_filename_component(toolkit ${CMAKE_CUDA_COMPILER} DIRECTORY)
get_filename_component(toolkit ${toolkit} DIRECTORY)
set(hints HINTS ${toolkit} ${toolkit}/../cudnn ${toolkit}/../nccl)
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

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
add_library(isotrain-cuda MODULE ${kernels})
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
