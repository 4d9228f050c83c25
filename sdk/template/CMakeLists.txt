cmake_minimum_required(VERSION 3.25)
project(new-stage LANGUAGES CXX)

find_package(kiln REQUIRED)
kiln_add_plugin(plugin stage.cpp)
set_target_properties(plugin PROPERTIES OUTPUT_NAME new-stage)

enable_testing()
kiln_add_plugin_test(plugin_test plugin stage_test.cpp)
