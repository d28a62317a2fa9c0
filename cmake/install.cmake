# What `make install` and `make deb` deliver. Every part finds the others by a relative path, so
# the tree can be moved:
#
#   bin/                  the programs, which start one another from there
#   lib/                  libisotrain.so, its CMake package, and isotrain/ with the CUDA plugin
#   share/isotrain/       the presets and the sample data

include(CMakePackageConfigHelpers)

# All folders in one library, so that its users need no dependency's headers.
file(CONFIGURE OUTPUT links/empty.cpp CONTENT "")
add_library(iso_shared SHARED ${PROJECT_BINARY_DIR}/links/empty.cpp)
target_link_libraries(iso_shared PRIVATE
  -Wl,--whole-archive $<TARGET_FILE:iso_api> -Wl,--no-whole-archive iso_api)
target_link_options(iso_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_include_directories(iso_shared INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(iso_shared INTERFACE cxx_std_20)
set_target_properties(iso_shared PROPERTIES OUTPUT_NAME isotrain EXPORT_NAME isotrain
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
if(NOT SKBUILD)  # a wheel has no links, and would hold the library three times
  set_target_properties(iso_shared PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

set(programs iso-train iso-sim iso-check iso-calibrate iso-report iso-dump)
add_custom_target(installed)
add_dependencies(installed ${programs} iso_shared)
# dlopen searches the run path of its caller, and so finds the plugin.
set_target_properties(${programs} iso_shared PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib/isotrain" INSTALL_RPATH_USE_LINK_PATH ON)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
install(TARGETS ${programs} DESTINATION bin)
install(TARGETS iso_shared EXPORT isotrain DESTINATION lib)
install(DIRECTORY include/isotrain DESTINATION include)
install(DIRECTORY data/clusters data/fashion-mnist-sample data/recipes data/tools
  DESTINATION share/isotrain)
install(FILES README.md LICENSE DESTINATION share/doc/isotrain)
install(DIRECTORY docs examples DESTINATION share/doc/isotrain)
install(EXPORT isotrain NAMESPACE isotrain:: FILE isotrain-config.cmake DESTINATION lib/cmake/isotrain)
write_basic_package_version_file(isotrain-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/isotrain-config-version.cmake DESTINATION lib/cmake/isotrain)
if(ISOTRAIN_CUDA)
  set_target_properties(isotrain-cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS isotrain-cuda DESTINATION lib/isotrain COMPONENT cuda)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The isotrain maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Distributed trainer whose result no parallel layout changes")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
# Unless it is named, CPack takes a single component for none, and ignores its settings.
get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME isotrain)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "Trains ResNets and Vision Transformers over MPI, and simulates clusters.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS dataset-fashion-mnist)
# NVIDIA's libraries often come from outside dpkg, so the plugin names none of them.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME isotrain-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The CUDA backend. It needs NVIDIA's cuBLASLt, cuDNN and NCCL.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "isotrain (= ${PROJECT_VERSION})")
include(CPack)

# A program without the sanitizers' runtime cannot load a library that has been built with them.
if(ISOTRAIN_TESTS AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  foreach(way Prefix Package)
    add_test(NAME Installed.${way} COMMAND ${PROJECT_SOURCE_DIR}/tests/install/run.sh ${way}
      ${PROJECT_BINARY_DIR})
    set_tests_properties(Installed.${way} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77
      RESOURCE_LOCK install_manifest ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
  endforeach()
endif()
