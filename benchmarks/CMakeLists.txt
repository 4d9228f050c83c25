add_executable(floor EXCLUDE_FROM_ALL speed/floor.cpp ../engine/worker/vendor.cpp)
target_link_libraries(floor PRIVATE kiln_allocator kiln::sdk onnxruntime::onnxruntime)
target_link_options(floor PRIVATE LINKER:--export-dynamic-symbol=mkl_serv_get_cpu_true)
set_target_properties(floor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
