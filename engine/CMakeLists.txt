# Reads a pipeline into jobs. It needs no plugin and no LibTorch, so the supervisor has it too.
add_library(kiln_document STATIC)
kiln_add_unit(kiln_document document)
target_include_directories(kiln_document PUBLIC .)
target_link_libraries(kiln_document PUBLIC kiln::core nlohmann_json::nlohmann_json PRIVATE tomlplusplus::tomlplusplus)

# Finds and loads plugins. The supervisor needs it for the stores.
add_library(kiln_discovery OBJECT)
kiln_add_unit(kiln_discovery discovery)
target_link_libraries(kiln_discovery PUBLIC kiln_document Boost::headers ${CMAKE_DL_LIBS})
target_compile_definitions(kiln_discovery PUBLIC BOOST_DLL_USE_STD_FS)

# What both processes share.
add_library(kiln_protocol STATIC)
kiln_add_unit(kiln_protocol cli protocol state)
target_compile_definitions(kiln_protocol PRIVATE KILN_VERSION="${PROJECT_VERSION}" KILN_TORCH_VERSION="${Torch_VERSION}")
target_link_libraries(kiln_protocol PUBLIC kiln_document PRIVATE CLI11::CLI11)

# Plans and runs a pipeline in the calling process.
add_library(kiln_engine SHARED)
add_library(kiln::engine ALIAS kiln_engine)
kiln_add_unit(kiln_engine config runner)
target_include_directories(kiln_engine PUBLIC include)
target_link_libraries(kiln_engine PUBLIC kiln::sdk PRIVATE kiln_discovery)
kiln_install(kiln_engine lib)

# The test kit for the authors of plugins.
add_library(kiln_testing SHARED testing/testing.cpp commands/tiny_model.cpp)
add_library(kiln::testing ALIAS kiln_testing)
target_include_directories(kiln_testing PRIVATE .)
target_link_libraries(kiln_testing PUBLIC kiln::engine)
kiln_use_precompiled_headers(kiln_testing)
kiln_install(kiln_testing lib)

# With jemalloc, large graphs take less time and tensors leave fewer holes than with glibc's allocator.
add_library(kiln_allocator OBJECT allocator/jemalloc.cpp)
target_link_libraries(kiln_allocator PUBLIC ${JEMALLOC_LIBRARY})

add_executable(kiln-worker)
kiln_add_unit(kiln-worker worker commands)
target_link_libraries(kiln-worker PRIVATE kiln_allocator kiln_protocol kiln_engine)
target_link_options(kiln-worker PRIVATE LINKER:--export-dynamic-symbol=mkl_serv_get_cpu_true)
set_target_properties(kiln-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${KILN_PRIVATE_DIRECTORY})
kiln_install(kiln-worker lib/kiln)

add_executable(kiln)
kiln_add_unit(kiln observers supervisor)
target_link_libraries(kiln PRIVATE kiln_protocol kiln_discovery spdlog::spdlog)
add_dependencies(kiln kiln-worker)
kiln_install(kiln bin)
