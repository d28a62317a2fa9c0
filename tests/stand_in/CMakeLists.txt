# stand-in/libisotrain-cuda.so: the CUDA backend's own host code and kernels, over a strict imitation
# of NVIDIA's libraries that runs on the CPU. See docs/testing.md.

find_package(Boost CONFIG REQUIRED COMPONENTS context)
set(folder ${PROJECT_BINARY_DIR}/stand-in)

# The kernels as plain C++, each in a file of its own, over another platform.cuh.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cu)
set(sources threads.cpp)
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME_WE)
  file(CONFIGURE OUTPUT kernels/${name}.cpp CONTENT "#include \"backend/cuda/${name}.cu\"\n")
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/kernels/${name}.cpp)
endforeach()
add_library(stand_in_kernels OBJECT ${sources})
target_include_directories(stand_in_kernels BEFORE PRIVATE kernels)
target_link_libraries(stand_in_kernels PUBLIC iso_compiler Boost::context)
# A misaligned pack is a crash on a GPU.
target_compile_options(stand_in_kernels PRIVATE ${cool_flags} -fno-strict-aliasing -Wno-psabi
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
target_compile_options(stand_in_kernels PRIVATE -DISOTRAIN_KEEP_LOOPS)  # which compile faster
string(REPLACE -fno- -f all_passes "${skipped_passes}")
# The ordered product is most of the work, and its multiply-adds must be vector instructions.
# The sanitizer would prevent that. It has only floats, whose packs `touch` checks.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kernels/gemm.cpp PROPERTIES
  COMPILE_OPTIONS "${vector_flags};${all_passes};-fno-sanitize=alignment;-DCHECK_PACKS")
# Boost's fibers switch stacks without telling ASan. Switching is much of a small kernel's time.
set_source_files_properties(threads.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=address,alignment")

add_library(stand_in OBJECT cublaslt.cpp float16.cpp gpus.cpp graph_calls.cpp graphs.cpp matrices.cpp
  memory.cpp nccl.cpp rules.cpp runtime.cpp streams.cpp traffic.cpp wire.cpp)
target_link_libraries(stand_in PUBLIC iso_cuda_host stand_in_kernels PRIVATE Eigen3::Eigen)
target_sources(stand_in INTERFACE $<TARGET_OBJECTS:iso_cuda_host> $<TARGET_OBJECTS:stand_in_kernels>)
target_compile_options(stand_in PRIVATE ${cool_flags})
set_source_files_properties(float16.cpp matrices.cpp PROPERTIES COMPILE_OPTIONS "${vector_flags};${all_passes}")

if(ISOTRAIN_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS cudnn/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/driver.cpp$")
  target_sources(stand_in PRIVATE ${sources})
  foreach(call BackendCreateDescriptor BackendDestroyDescriptor BackendFinalize BackendGetAttribute
      BackendSetAttribute GetVersion)
    target_link_options(stand_in INTERFACE LINKER:--wrap=cudnn${call})
  endforeach()
  # cuDNN asks the loader for the driver by this name, and so gets the one that is loaded already.
  add_library(stand_in_driver SHARED cudnn/driver.cpp)
  set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_libraries(stand_in INTERFACE ${CUDNN_LIBRARY} ${NVRTC_LIBRARY}
    -Wl,--push-state,--no-as-needed stand_in_driver -Wl,--pop-state)
else()
  target_sources(stand_in PRIVATE no_cudnn.cpp)
  target_include_directories(iso_cuda_host PUBLIC declarations)
endif()

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(stand-in MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(stand-in PRIVATE stand_in)
target_link_options(stand-in PRIVATE LINKER:--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(stand-in PROPERTIES OUTPUT_NAME isotrain-cuda LIBRARY_OUTPUT_DIRECTORY ${folder}
  BUILD_RPATH_USE_ORIGIN ON)
