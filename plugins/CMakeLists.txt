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

target_link_libraries(kiln_plugin_save PRIVATE nlohmann_json::nlohmann_json protobuf::libprotobuf)
target_include_directories(kiln_plugin_save PRIVATE save)
set_source_files_properties(save/triton/config_text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)

file(GLOB sources CONFIGURE_DEPENDS s3/*.cpp)
kiln_add_store(kiln_plugin_s3 ${sources})
target_link_libraries(kiln_plugin_s3 PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-core Boost::headers libdeflate::libdeflate_shared)
set_target_properties(kiln_plugin_s3 PROPERTIES OUTPUT_NAME s3 LIBRARY_OUTPUT_DIRECTORY ${KILN_PRIVATE_DIRECTORY}/plugins)
kiln_install(kiln_plugin_s3 lib/kiln/plugins)

add_subdirectory(onnx)
