add_library(kiln_headers INTERFACE)
target_include_directories(kiln_headers INTERFACE include)
target_compile_features(kiln_headers INTERFACE cxx_std_20)

# The part of the SDK that needs no LibTorch. The supervisor and the stores link only this.
file(GLOB core_sources CONFIGURE_DEPENDS src/support/*.cpp)
add_library(kiln_core SHARED ${core_sources})
add_library(kiln::core ALIAS kiln_core)
target_include_directories(kiln_core SYSTEM INTERFACE ${TORCH_INCLUDE_DIRS})  # A stamp has LibTorch's version.
target_link_libraries(kiln_core PUBLIC kiln_headers PRIVATE OpenSSL::Crypto xxhash::headers)
kiln_install(kiln_core lib)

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
  PUBLIC kiln_core torch
  PRIVATE kiln_lowering libdeflate::libdeflate_shared nlohmann_json::nlohmann_json)
if(NOT KILN_SANITIZE)  # The program brings the sanitizers' symbols.
  target_link_options(kiln_sdk PRIVATE LINKER:--no-undefined)
endif()
kiln_use_precompiled_headers(kiln_sdk)
kiln_install(kiln_sdk lib)
