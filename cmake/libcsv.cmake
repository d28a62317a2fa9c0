# The target libcsv. conda-forge has no package of it, so there its one source file is fetched.

find_library(CSV_LIBRARY csv)
find_path(CSV_INCLUDE_DIR csv.h)
if(CSV_LIBRARY AND CSV_INCLUDE_DIR)
  add_library(libcsv INTERFACE)
  target_link_libraries(libcsv INTERFACE ${CSV_LIBRARY})
  target_include_directories(libcsv SYSTEM INTERFACE ${CSV_INCLUDE_DIR})
  return()
endif()

include(FetchContent)
FetchContent_Declare(libcsv GIT_REPOSITORY https://github.com/rgamble/libcsv.git
  GIT_TAG 44f79cf45e17175c2549689e2a9d2784de568456 SOURCE_SUBDIR none)
FetchContent_MakeAvailable(libcsv)
add_library(libcsv STATIC ${libcsv_SOURCE_DIR}/libcsv.c)
target_include_directories(libcsv SYSTEM PUBLIC ${libcsv_SOURCE_DIR})
