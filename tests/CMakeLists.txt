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
target_link_libraries(kiln_unit_tests PRIVATE kiln_document kiln::sdk GTest::gmock_main)
kiln_test_only(kiln_unit_tests)
add_test(NAME unit COMMAND kiln_unit_tests --gtest_brief=1)

# The built-in plugins, through the kit that other authors get.
file(GLOB stage_sources CONFIGURE_DEPENDS stages/*.cpp)
add_executable(kiln_stage_tests ${stage_sources})
target_link_libraries(kiln_stage_tests PRIVATE kiln::testing GTest::gmock_main)
kiln_use_precompiled_headers(kiln_stage_tests)
target_compile_options(kiln_stage_tests PRIVATE -fPIC)
kiln_test_only(kiln_stage_tests)
add_test(NAME stages COMMAND kiln_stage_tests --gtest_brief=1)

# Without the sanitizers nothing builds it, and it only tells clang-tidy its flags.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
set(loader ${PROJECT_SOURCE_DIR}/plugins/load-checkpoint)
set(saver ${PROJECT_SOURCE_DIR}/plugins/save)
set(exporter ${PROJECT_SOURCE_DIR}/plugins/onnx)
set(with_protobuf ${saver}/triton/config_text.cpp ${exporter}/emit/wire.cpp)
add_executable(kiln_fuzzer EXCLUDE_FROM_ALL ${fuzz_sources} ${loader}/adapter/config.cpp ${loader}/settings.cpp
  ${with_protobuf})
set_source_files_properties(${with_protobuf} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(kiln_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/sdk/src ${loader} ${saver} ${exporter})
target_link_libraries(kiln_fuzzer PRIVATE kiln_document kiln::sdk nlohmann_json::nlohmann_json Boost::headers
  protobuf::libprotobuf)
# Under a sanitizer, Abseil would give its tables another layout than they have in the library of protobuf.
target_compile_definitions(kiln_fuzzer PRIVATE NDEBUG_SANITIZER)
target_link_options(kiln_fuzzer PRIVATE -fsanitize=fuzzer)

add_executable(list_lowerings tools/list_lowerings.cpp)
target_include_directories(list_lowerings PRIVATE ${PROJECT_SOURCE_DIR}/plugins/onnx)
target_link_libraries(list_lowerings PRIVATE kiln_onnx_ops kiln_lowering kiln_core)
kiln_test_only(list_lowerings)

foreach(name IN ITEMS mischief extensions foreign_stamp operators lowerings rewrites late_fault detector_faults own_nms
    sleeper)
  kiln_add_own_plugin(${name} ${CMAKE_CURRENT_BINARY_DIR}/plugins plugins/${name}.cpp)
  kiln_test_only(kiln_plugin_${name})
endforeach()

kiln_add_own_plugin(halve ${CMAKE_CURRENT_BINARY_DIR}/released/0.1 released/0.1/halve.cpp)
kiln_test_only(kiln_plugin_halve)
kiln_add_own_plugin(halving ${CMAKE_CURRENT_BINARY_DIR}/released/0.2 released/0.2/halving.cpp)
kiln_test_only(kiln_plugin_halving)

# Plugins that cannot be loaded.
foreach(fault IN ITEMS missing_symbol crash_on_load)
  add_library(${fault} MODULE plugins/${fault}.cpp)
  target_link_libraries(${fault} PRIVATE kiln::sdk)
  target_link_options(${fault} PRIVATE LINKER:--unresolved-symbols=ignore-all)
  set_target_properties(${fault} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plugins)
  kiln_test_only(${fault})
endforeach()

# The tests build these from outside the tree. Nothing builds this target, which tells clang-tidy their flags.
file(GLOB outside_sources CONFIGURE_DEPENDS ../sdk/template/*.cpp ../examples/plugins/*.cpp ../examples/library/*.cpp)
add_library(kiln_linted_only OBJECT EXCLUDE_FROM_ALL ${outside_sources})
target_link_libraries(kiln_linted_only PRIVATE kiln::testing GTest::gtest)

# The example of docs/plugins.md: an operator, its lowering, and its kernel for ONNX Runtime.
kiln_add_own_plugin(soft_clip ${CMAKE_CURRENT_BINARY_DIR}/examples ../examples/custom-operator/soft_clip.cpp)
kiln_test_only(kiln_plugin_soft_clip)
add_library(soft_clip_kernel MODULE ${PROJECT_SOURCE_DIR}/examples/custom-operator/soft_clip_kernel.cpp)
target_link_libraries(soft_clip_kernel PRIVATE onnxruntime::onnxruntime)
set_target_properties(soft_clip_kernel PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/examples)
kiln_test_only(soft_clip_kernel)
