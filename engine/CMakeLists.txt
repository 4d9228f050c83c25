# What both processes share. It uses the SDK's core, which each links in its own way.
add_library(kiln_protocol STATIC cli/command_line.cpp cli/completion.cpp observers/channel.cpp)
target_include_directories(kiln_protocol PUBLIC .)
target_compile_definitions(kiln_protocol PRIVATE KILN_VERSION="${PROJECT_VERSION}" KILN_TORCH_VERSION="${Torch_VERSION}")
target_link_libraries(kiln_protocol PUBLIC kiln_headers nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)

# Plans and runs a pipeline in the calling process.
add_library(kiln_engine SHARED)
add_library(kiln::engine ALIAS kiln_engine)
kiln_add_folders(kiln_engine config loader runner)
target_include_directories(kiln_engine PUBLIC include PRIVATE .)
target_link_libraries(kiln_engine PUBLIC kiln::sdk PRIVATE Boost::headers tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
target_compile_definitions(kiln_engine PRIVATE BOOST_DLL_USE_STD_FS)
kiln_install(kiln_engine lib)

add_executable(kiln-worker)
kiln_add_folders(kiln-worker worker)
target_link_libraries(kiln-worker PRIVATE kiln_protocol kiln_engine kiln_tools)
set_target_properties(kiln-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${KILN_PRIVATE_DIRECTORY})
kiln_install(kiln-worker lib/kiln)

# No LibTorch here: it starts at once, and outlives a crash of the worker.
add_executable(kiln
  supervisor/capture.cpp supervisor/main.cpp supervisor/worker_process.cpp observers/log.cpp observers/report.cpp)
target_link_libraries(kiln PRIVATE kiln_protocol kiln_core spdlog::spdlog)
add_dependencies(kiln kiln-worker)
kiln_install(kiln bin)
