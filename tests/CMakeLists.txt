find_package(Boost CONFIG REQUIRED COMPONENTS context)
find_package(GTest REQUIRED)
include(GoogleTest)

# The CUDA kernels as plain C++, each in a file of its own, over the emulator's platform.cuh. They
# get another namespace, to stay apart from the real ones.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cu)
file(GLOB emulated CONFIGURE_DEPENDS emulated/*.cpp)
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME_WE)
  file(CONFIGURE OUTPUT emulated/${name}.cpp CONTENT "#include \"backend/cuda/${name}.cu\"\n")
  list(APPEND emulated ${CMAKE_CURRENT_BINARY_DIR}/emulated/${name}.cpp)
endforeach()
add_library(iso_emulated STATIC ${emulated})
target_include_directories(iso_emulated BEFORE PRIVATE emulated/include)
target_compile_definitions(iso_emulated PRIVATE cuda=emulated)
target_link_libraries(iso_emulated PRIVATE iso_backend Boost::context)
# A misaligned pack is a crash on a GPU.
target_compile_options(iso_emulated PRIVATE $<$<CONFIG:Release>:-O1> -fno-strict-aliasing
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
# Boost's fibers switch stacks without telling ASan, and end without leaving their frames.
set_source_files_properties(emulated/threads.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=address)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/emulated/[^/]*$")
add_executable(iso-tests ${sources})
target_link_libraries(iso-tests PRIVATE
  iso_api iso_check iso_sim iso_emulated GTest::gtest_main
  nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_definitions(iso-tests PRIVATE ISOTRAIN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_compile_options(iso-tests PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(iso-tests iso-train iso-calibrate iso-check iso-sim zero-consistency)

# The timeout turns a hang into a failure. Many OpenMP threads must not change a result.
set(ISOTRAIN_TEST_SECONDS 240 CACHE STRING "The time that one test may take")
gtest_discover_tests(iso-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  PROPERTIES TIMEOUT ${ISOTRAIN_TEST_SECONDS} ENVIRONMENT OMP_NUM_THREADS=16)
