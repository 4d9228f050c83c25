# The commands that run no pipeline. Like plugins, they see only the SDK.
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(kiln_tools STATIC ${sources})
target_include_directories(kiln_tools PUBLIC include)
target_link_libraries(kiln_tools PRIVATE kiln::sdk nlohmann_json::nlohmann_json)
kiln_use_precompiled_headers(kiln_tools)
