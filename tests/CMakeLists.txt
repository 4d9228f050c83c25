find_package(GTest CONFIG REQUIRED)

# Nothing here is built by default, so that `./dev run` stays quick.
add_custom_target(kiln_tests)
function(kiln_test_only target)
  set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL TRUE RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(kiln_tests ${target})
endfunction()

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(kiln_unit_tests ${unit_sources})
target_include_directories(kiln_unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/sdk/src)
target_link_libraries(kiln_unit_tests PRIVATE kiln_engine GTest::gmock_main)
kiln_test_only(kiln_unit_tests)
add_test(NAME unit COMMAND kiln_unit_tests --gtest_brief=1)

foreach(name IN ITEMS mischief foreign_stamp operators)
  kiln_add_plugin(${name} plugins/${name}.cpp)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plugins)
  kiln_test_only(${name})
endforeach()
