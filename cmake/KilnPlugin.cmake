# What a plugin's project calls, whether kiln is installed or was fetched.

# kiln_add_plugin(TARGET SOURCE...) builds TARGET.so.
function(kiln_add_plugin target)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE kiln::sdk)
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES PREFIX "")
  kiln_share_headers(${target})
endfunction()

# kiln_add_store(TARGET SOURCE...) builds a plugin that has only stores, and so loads without LibTorch.
function(kiln_add_store target)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE kiln::core)
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES PREFIX "" CXX_SCAN_FOR_MODULES OFF)
endfunction()

# kiln_add_plugin_test(TARGET PLUGIN SOURCE...) adds a GoogleTest program that may run the plugin's stages.
function(kiln_add_plugin_test target plugin)
  if(NOT TARGET GTest::gtest_main)
    find_package(GTest CONFIG REQUIRED HINTS ${KILN_GTEST_DIR})
  endif()
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE kiln::testing GTest::gtest_main)
  kiln_share_headers(${target})
  add_dependencies(${target} ${plugin})
  add_test(NAME ${target} COMMAND ${target})
  set_tests_properties(${target} PROPERTIES ENVIRONMENT KILN_PLUGIN_PATH=$<TARGET_FILE:${plugin}>)
endfunction()

# LibTorch's headers are most of the compile time, so one precompiled copy serves the whole project.
function(kiln_share_headers target)
  if(NOT TARGET kiln_headers_once)
    file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/kiln_headers_once.cpp CONTENT "")
    add_library(kiln_headers_once OBJECT ${CMAKE_CURRENT_BINARY_DIR}/kiln_headers_once.cpp)
    target_link_libraries(kiln_headers_once PRIVATE kiln::sdk)
    target_precompile_headers(kiln_headers_once PRIVATE <kiln/kiln.hpp>)
    target_compile_options(kiln_headers_once PRIVATE -fPIC)
    set_target_properties(kiln_headers_once PROPERTIES CXX_SCAN_FOR_MODULES OFF)
  endif()
  target_compile_options(${target} PRIVATE -fPIC)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "" CXX_SCAN_FOR_MODULES OFF)
  target_precompile_headers(${target} REUSE_FROM kiln_headers_once)
endfunction()
