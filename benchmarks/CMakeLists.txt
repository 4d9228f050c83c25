add_executable(floor EXCLUDE_FROM_ALL speed/floor.cpp)
target_link_libraries(floor PRIVATE kiln_allocator kiln::sdk onnxruntime::onnxruntime)
set_target_properties(floor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
