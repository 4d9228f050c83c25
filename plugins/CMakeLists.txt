foreach(name IN ITEMS load-checkpoint set-mode amp-init trace quantize prune remove-reparam wrap save)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  kiln_add_plugin(${name} ${sources})
endforeach()

add_subdirectory(onnx)
