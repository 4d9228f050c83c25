include(CheckIncludeFileCXX)
check_include_file_cxx(format KILN_HAS_STD_FORMAT)
if(NOT KILN_HAS_STD_FORMAT)
  message(FATAL_ERROR "torchkiln needs C++20's <format>: use GCC 13 or later, or let ./dev bring a compiler.")
endif()

# Designated initialisers leave fields to their defaults on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)

# GCC reports the temporaries of nested braced lists as dangling.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-dangling-pointer>)

if(KILN_SANITIZE)
  # Clang 18 changed how it mangles some templates that LibTorch, built by GCC, exports.
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -fclang-abi-compat=17)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # These settings let precompiled headers, and other checkouts, hit the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM} base_dir=${PROJECT_SOURCE_DIR} depend_mode=true
      pch_external_checksum=true
      sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
  # ccache cannot tell GCC by the name `c++`, and would tie a precompiled header to the times of its sources.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND CMAKE_CXX_COMPILER_LAUNCHER compiler_type=gcc)
  endif()
endif()

# GCC would collect its garbage a few times in each unit, and find little.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1048576>)

# Each unit spends seconds on the same templates, so a target's files compile, and are linted, as one.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)

# Adds the sources of some folders as one unit. A target that is too large to be one has several.
function(kiln_add_unit target first)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  string(MAKE_C_IDENTIFIER ${first} group)
  foreach(folder IN ITEMS ${first} ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

# LibTorch's headers are most of the compile time, so one precompiled copy serves every target that includes them.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
add_library(kiln_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(kiln_precompiled PRIVATE torch)
set(kiln_precompiled_headers
  <filesystem> <format> <ranges> <ATen/ATen.h> <torch/csrc/jit/api/module.h> <torch/csrc/jit/ir/ir.h>)
target_precompile_headers(kiln_precompiled PRIVATE ${kiln_precompiled_headers})
# No two builds of it have the same bytes, so ccache goes by what it is made from.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CMakeFiles/kiln_precompiled.dir/cmake_pch.hxx.gch.sum
  CONTENT "${kiln_precompiled_headers} ${Torch_DIR} ${Torch_VERSION}")

function(kiln_use_precompiled_headers target)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
  target_precompile_headers(${target} REUSE_FROM kiln_precompiled)
endfunction()

# A plugin sees the SDK and its own folder, and nothing else of this project.
function(kiln_add_own_plugin name folder)
  set(target kiln_plugin_${name})
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE kiln::sdk)
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
  kiln_use_precompiled_headers(${target})
endfunction()
