add_library(kiln_headers INTERFACE)
target_include_directories(kiln_headers INTERFACE include)
target_compile_features(kiln_headers INTERFACE cxx_std_20)

# The part of the SDK that needs no LibTorch. The supervisor links it too.
file(GLOB core_sources CONFIGURE_DEPENDS src/support/*.cpp)
add_library(kiln_core OBJECT ${core_sources})
target_link_libraries(kiln_core PUBLIC kiln_headers PRIVATE OpenSSL::Crypto xxhash::headers)

# What ONNX lowerings are written with. It needs no LibTorch either.
file(GLOB onnx_sources CONFIGURE_DEPENDS src/onnx/*.cpp)
add_library(kiln_lowering OBJECT ${onnx_sources})
target_link_libraries(kiln_lowering PRIVATE kiln_headers)

add_library(kiln_sdk SHARED)
kiln_add_unit(kiln_sdk src/files src/support/libtorch src/onnx/libtorch)
kiln_add_unit(kiln_sdk src/model src/graph)
kiln_add_unit(kiln_sdk src/pt2)
kiln_add_unit(kiln_sdk src/data src/stage src/format src/checkpoint)
add_library(kiln::sdk ALIAS kiln_sdk)
target_include_directories(kiln_sdk PRIVATE src)
target_link_libraries(kiln_sdk
  PUBLIC kiln_headers torch
  PRIVATE kiln_core kiln_lowering libdeflate::libdeflate_shared nlohmann_json::nlohmann_json)
if(NOT KILN_SANITIZE)  # The program brings the sanitizers' symbols.
  target_link_options(kiln_sdk PRIVATE LINKER:--no-undefined)
endif()
kiln_use_precompiled_headers(kiln_sdk)
kiln_install(kiln_sdk lib)
