# What both processes share. It uses the SDK's core, which each links in its own way.
add_library(kiln_protocol STATIC cli/command_line.cpp observers/channel.cpp)
target_include_directories(kiln_protocol PUBLIC .)
target_compile_definitions(kiln_protocol PRIVATE KILN_VERSION="${PROJECT_VERSION}" KILN_TORCH_VERSION="${Torch_VERSION}")
target_link_libraries(kiln_protocol PUBLIC kiln_headers PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

# Plans and runs a pipeline in the calling process.
add_library(kiln_engine STATIC
  config/diagnostics.cpp config/document.cpp config/inputs.cpp config/options.cpp config/plan.cpp config/stages.cpp
  config/variables.cpp loader/plugins.cpp loader/stamps.cpp runner/runner.cpp)
target_include_directories(kiln_engine PUBLIC .)
target_link_libraries(kiln_engine PUBLIC kiln::sdk PRIVATE Boost::headers tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
target_compile_definitions(kiln_engine PRIVATE BOOST_DLL_USE_STD_FS)

add_executable(kiln-worker worker/main.cpp worker/listings.cpp)
target_link_libraries(kiln-worker PRIVATE kiln_protocol kiln_engine kiln_tools)
set_target_properties(kiln-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${KILN_PRIVATE_DIRECTORY})

# No LibTorch here: it starts at once, and outlives a crash of the worker.
add_executable(kiln
  supervisor/capture.cpp supervisor/main.cpp supervisor/worker_process.cpp observers/log.cpp observers/report.cpp)
target_link_libraries(kiln PRIVATE kiln_protocol kiln_core spdlog::spdlog nlohmann_json::nlohmann_json)
add_dependencies(kiln kiln-worker)
