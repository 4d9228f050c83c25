cmake_minimum_required(VERSION 3.25)
project(torchkiln VERSION 0.2.0 LANGUAGES C CXX)

option(KILN_BUILD_TESTS "Add the kiln_tests target, which needs GoogleTest" OFF)
option(KILN_SANITIZE "Compile with AddressSanitizer, UBSan and libFuzzer's coverage, which needs Clang" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# The program finds its worker and the built-in plugins relative to itself.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(KILN_PRIVATE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kiln)

include(cmake/Dependencies.cmake)
include(cmake/Compiling.cmake)
include(cmake/Installing.cmake)
include(cmake/KilnPlugin.cmake)

add_subdirectory(sdk)
add_subdirectory(engine)
add_subdirectory(plugins)

# What `kiln capture` runs in the user's Python, and what `kiln new-plugin` copies.
file(MAKE_DIRECTORY ${KILN_PRIVATE_DIRECTORY}/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/torchkiln ${KILN_PRIVATE_DIRECTORY}/python/torchkiln SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/sdk/template ${KILN_PRIVATE_DIRECTORY}/template SYMBOLIC)

if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
