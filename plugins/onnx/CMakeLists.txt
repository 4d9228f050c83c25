# The lowerings see neither LibTorch nor protobuf, and the code that sees one does not see the other.
add_library(kiln_onnx_ops OBJECT)
kiln_add_unit(kiln_onnx_ops ops ops/math ops/layers ops/tensors)
target_include_directories(kiln_onnx_ops PRIVATE .)
target_link_libraries(kiln_onnx_ops PRIVATE kiln_headers)

add_library(kiln_onnx_emit OBJECT)
kiln_add_unit(kiln_onnx_emit emit)
target_include_directories(kiln_onnx_emit PRIVATE .)
target_link_libraries(kiln_onnx_emit PRIVATE kiln_headers ONNX::onnx ONNX::onnx_proto onnxruntime::onnxruntime)

kiln_add_built_in(onnx)
kiln_add_unit(kiln_plugin_onnx . prepare rewrites)
target_include_directories(kiln_plugin_onnx PRIVATE .)
target_link_libraries(kiln_plugin_onnx PRIVATE kiln_onnx_ops kiln_onnx_emit)
