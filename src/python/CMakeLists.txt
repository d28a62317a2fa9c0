# The Python package. It sees only the public headers and libisotrain.so. In a wheel, the tree of
# cmake/install.cmake lies within it; in a build folder, it is python/isotrain.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")  # nanobind's own sources are not ours to warn of
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS NB_DOMAIN isotrain core.cpp recording.cpp)
target_compile_options(_core PRIVATE ${host_flags} ${cold_flags})
target_compile_options(nanobind-static PRIVATE ${cold_flags})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(_core PRIVATE iso_shared)
set(package ${PROJECT_BINARY_DIR}/python/isotrain)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
add_dependencies(_core installed)

if(SKBUILD)
  install(TARGETS _core DESTINATION .)
  return()
endif()

file(GLOB modules CONFIGURE_DEPENDS isotrain/*)
list(FILTER modules EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(path IN LISTS modules CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  get_filename_component(name ${path} NAME)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

if(ISOTRAIN_TESTS)
  # So that the test of the wheel finds all in the compiler's cache.
  set(same_build CXX=${CMAKE_CXX_COMPILER} ISOTRAIN_WERROR=${ISOTRAIN_WERROR})
  file(GLOB tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/python/test_*.py)
  foreach(file IN LISTS tests)
    string(REGEX REPLACE ".*/test_(.*)\\.py" "Python.\\1" name ${file})
    add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${file})
    # pytest ends with 5 where a file needs a package that is not there.
    set_tests_properties(${name} PROPERTIES TIMEOUT 1800 SKIP_RETURN_CODE 5 ENVIRONMENT
      "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/pycache;ISOTRAIN_STAND_IN=$<TARGET_FILE:stand-in>;${same_build}")
    # They are among the longest, so they start first. Without bytecode, importing PyTorch takes 10 s.
    set_tests_properties(${name} PROPERTIES COST 30 ENVIRONMENT_MODIFICATION PYTHONDONTWRITEBYTECODE=unset:)
  endforeach()
endif()
