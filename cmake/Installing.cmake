# `cmake --install` gives a tree that can be moved, and that finds its libraries where the build did.
# `cmake --install --component bundle` after it copies those in, with the headers that a plugin needs.
# `--component wheel` copies them in for the wheel instead.
include(CMakePackageConfigHelpers)

function(kiln_install target folder)
  file(RELATIVE_PATH to_libraries /${folder} /lib)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries} INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()

install(DIRECTORY sdk/include/ engine/include/ DESTINATION include)
install(DIRECTORY sdk/template DESTINATION lib/kiln)
install(DIRECTORY python/torchkiln DESTINATION lib/kiln/python PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs examples pipelines DESTINATION share/kiln REGEX "/(out|work|__pycache__|\\.kiln)$" EXCLUDE)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/kiln)

# A plugin must meet the LibTorch and the C++ library that kiln was built with, so the package names them itself.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
  OUTPUT_VARIABLE KILN_CXX_LIBRARY OUTPUT_STRIP_TRAILING_WHITESPACE)
find_file(KILN_RUNTIME_CXX_LIBRARY libstdc++.so.6 PATHS ${TORCH_INSTALL_PREFIX}/lib NO_DEFAULT_PATH)
if(KILN_RUNTIME_CXX_LIBRARY)
  set(KILN_CXX_LIBRARY ${KILN_RUNTIME_CXX_LIBRARY})
endif()
get_target_property(KILN_TORCH_DEFINITIONS torch_cpu INTERFACE_COMPILE_DEFINITIONS)
find_package(GTest CONFIG QUIET)
set(KILN_GTEST_DIR ${GTest_DIR} CACHE INTERNAL "")

configure_file(cmake/kilnDependencies.cmake.in kilnDependencies.cmake @ONLY)
configure_file(cmake/kilnConfig.cmake.in kilnConfig.cmake.install @ONLY)
write_basic_package_version_file(kilnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kilnConfig.cmake.install DESTINATION lib/cmake/kiln RENAME kilnConfig.cmake)
install(FILES cmake/KilnPlugin.cmake ${PROJECT_BINARY_DIR}/kilnConfigVersion.cmake
  ${PROJECT_BINARY_DIR}/kilnDependencies.cmake DESTINATION lib/cmake/kiln)

install(SCRIPT ${PROJECT_BINARY_DIR}/kilnDependencies.cmake SCRIPT cmake/Bundle.cmake COMPONENT bundle EXCLUDE_FROM_ALL)
install(SCRIPT ${PROJECT_BINARY_DIR}/kilnDependencies.cmake SCRIPT cmake/Wheel.cmake COMPONENT wheel EXCLUDE_FROM_ALL)
