function(kiln_add_built_in name)
  kiln_add_own_plugin(${name} ${KILN_PRIVATE_DIRECTORY}/plugins ${ARGN})
  kiln_install(kiln_plugin_${name} lib/kiln/plugins)
endfunction()

foreach(name IN ITEMS load-checkpoint set-mode amp-init trace quantize prune shrink remove-reparam wrap images
    evaluate benchmark save folder tensor-files torchvision)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  kiln_add_built_in(${name} ${sources})
endforeach()
target_link_libraries(kiln_plugin_load-checkpoint PRIVATE nlohmann_json::nlohmann_json Boost::headers)
target_link_libraries(kiln_plugin_folder PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(kiln_plugin_load-checkpoint PRIVATE load-checkpoint)
target_include_directories(kiln_plugin_quantize PRIVATE quantize)

add_subdirectory(onnx)
