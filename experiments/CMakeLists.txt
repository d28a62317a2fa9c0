# The experiments' own programs, which `make experiments` builds. tests/ adds the soak.

add_custom_target(experiments)

function(add_experiment name)
  cmake_parse_arguments(ARG "" "" "LINKS" ${ARGN})
  add_executable(${name} EXCLUDE_FROM_ALL ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINKS})
  add_dependencies(experiments ${name})
endfunction()

file(GLOB validation CONFIGURE_DEPENDS published/*.cpp)
add_experiment(validate-simulator ${validation} LINKS iso_sim Eigen3::Eigen)
add_experiment(search-quality search/main.cpp LINKS iso_sim)
add_experiment(loader-speed loader/main.cpp LINKS iso_train)
add_experiment(zero-consistency zero_consistency/main.cpp LINKS iso_api)
foreach(name validate-simulator search-quality loader-speed zero-consistency)
  target_compile_options(${name} PRIVATE ${cold_flags})
  use_headers(plain_headers ${name})
endforeach()

# oneDNN is only this benchmark's peer. Not find_package(dnnl): Debian's would also want OpenCL.
find_library(DNNL_LIBRARY dnnl)
find_path(DNNL_INCLUDE_DIR dnnl.h)
if(DNNL_LIBRARY AND DNNL_INCLUDE_DIR)
  add_experiment(gemm-bench speed/gemm.cpp LINKS iso_backend ${DNNL_LIBRARY})
  target_include_directories(gemm-bench SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
endif()
