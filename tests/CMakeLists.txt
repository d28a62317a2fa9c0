find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(stand_in)

# The tests look for their files beside the binaries' data, so that they can be moved together.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fixtures ${PROJECT_BINARY_DIR}/share/fixtures SYMBOLIC)
add_compile_options(${cold_flags})

file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp)
add_library(test_harness STATIC ${sources})
target_link_libraries(test_harness PUBLIC iso_api iso_audit iso_dump GTest::gtest_main ZLIB::ZLIB)
target_compile_options(test_harness PRIVATE ${cool_flags})

# The op table spends much of its time in the definitions.
add_library(test_reference OBJECT backend/reference.cpp)
target_link_libraries(test_reference PRIVATE iso_ir)
target_compile_options(test_reference PRIVATE ${vector_flags} -fopenmp-simd)
use_headers(vector_headers test_reference)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/backend/reference.cpp$")
list(FILTER sources EXCLUDE REGEX "/tests/(backend/cuda|harness|stand_in|stand_in/cudnn)/[^/]*$")
add_executable(iso-tests ${sources})
target_link_libraries(iso-tests PRIVATE test_harness test_reference)
# Batches by folder, so that a new file brings no others together.
set_target_properties(iso-tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(batch "api|apps" "backend|base|ir|runtime" "compiler|sim|train|workload" "config|data|fuzz|io|models|tools")
  set(members ${sources})
  list(FILTER members INCLUDE REGEX "/tests/(${batch})/[^/]*$")
  string(MAKE_C_IDENTIFIER ${batch} name)
  set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${name})
endforeach()
add_dependencies(iso-tests iso-train iso-calibrate iso-check iso-sim zero-consistency stand-in
  validate-simulator)

add_executable(iso-soak EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/experiments/soak/main.cpp)
target_link_libraries(iso-soak PRIVATE test_harness)
add_dependencies(iso-soak iso-train iso-sim)
add_dependencies(experiments iso-soak)

# These call the stand-in directly, and so have it within.
add_executable(cuda-tests backend/cuda/graphs_test.cpp backend/cuda/rules_test.cpp
  backend/cuda/trials_test.cpp $<$<BOOL:${ISOTRAIN_CUDA}>:backend/cuda/cudnn_plans_test.cpp>)
target_link_libraries(cuda-tests PRIVATE stand_in test_harness)

add_headers(test_headers ALSO <random> <gtest/gtest.h>)
target_link_libraries(test_headers PRIVATE GTest::gtest)
use_headers(test_headers test_harness iso-tests iso-soak cuda-tests)

# The timeout turns a hang into a failure.
set(ISOTRAIN_TEST_SECONDS 240 CACHE STRING "The time that one test may take")
# A case of these suites takes less time than a process needs to start, so each suite has one.
set(quick Augmentation ClusterFile Decode Events Explaining FixedPoint Fusion GpuModel Groups
  HuggingFace Inputs Libraries Logs MessageCosts ModelFiles Models/RealSizes Published Session
  Simulator Study Table/StepOps TypedFiles Verifier WideSum)
foreach(suite IN LISTS quick)
  add_test(NAME ${suite}.All COMMAND iso-tests --gtest_filter=${suite}.*)
  set_tests_properties(${suite}.All PROPERTIES TIMEOUT ${ISOTRAIN_TEST_SECONDS}
    FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()
list(JOIN quick ".*:" quick)
foreach(tests iso-tests cuda-tests)
  gtest_discover_tests(${tests} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    TEST_FILTER "-*/Ops.*:${quick}.*" PROPERTIES TIMEOUT ${ISOTRAIN_TEST_SECONDS})
endforeach()

# The op table has too many cases for a process each. The kernels in a process share its references.
add_test(NAME Ops.WithoutGpu COMMAND iso-tests --gtest_filter=*/Ops.*-*Gpu_*)
add_test(NAME Ops.Gpu COMMAND iso-tests --gtest_filter=*/Ops.*Gpu_*)
set_tests_properties(Ops.WithoutGpu Ops.Gpu PROPERTIES TIMEOUT ${ISOTRAIN_TEST_SECONDS}
  FAIL_REGULAR_EXPRESSION "Running 0 tests" COST 40)
set_tests_properties(Ops.Gpu PROPERTIES
  SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests\\.\n.  SKIPPED ")

add_test(NAME GpuCheck.WithFakes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check/with_fakes.sh)
add_test(NAME Manual.Tutorial COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/manual/tutorial.sh ${PROJECT_BINARY_DIR})

set(golden ${CMAKE_CURRENT_SOURCE_DIR}/portable/golden.sh $<TARGET_FILE_DIR:iso-train>)
add_test(NAME Golden.Cpu COMMAND ${golden} --device cpu)
add_test(NAME Golden.StandIn COMMAND env ISOTRAIN_CUDA_PLUGIN=$<TARGET_FILE:stand-in> ${golden} --device cuda)

set(on_avx2 ${CMAKE_CURRENT_SOURCE_DIR}/portable/on_avx2.sh)
add_test(NAME Golden.Avx2 COMMAND ${on_avx2} ${golden} --device cpu)
add_test(NAME Kernels.Avx2 COMMAND ${on_avx2} $<TARGET_FILE:iso-tests>
  --gtest_filter=Table/Order.*/Cpu:Portable/Ops.*/PortableStandIn*)
set_tests_properties(Golden.Avx2 Kernels.Avx2 PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(GpuCheck.WithFakes Manual.Tutorial Golden.Cpu Golden.Avx2 Golden.StandIn Kernels.Avx2
  PROPERTIES TIMEOUT ${ISOTRAIN_TEST_SECONDS})
