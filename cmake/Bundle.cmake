# Copies into an installed tree every library that it needs, short of the C library, and points it at the copies.
cmake_policy(VERSION 3.25...4.3)
get_filename_component(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
if(NOT EXISTS ${prefix}/bin/kiln)
  message(FATAL_ERROR "${prefix} has no kiln to bundle: run `cmake --install` without --component first.")
endif()

set(programs ${prefix}/bin/kiln ${prefix}/lib/kiln/kiln-worker)
file(GLOB own_libraries ${prefix}/lib/libkiln_*.so ${prefix}/lib/kiln/plugins/*.so)
# MKL opens the kernels for the CPU that it finds, so no file lists them as needed.
file(GLOB kernels ${KILN_TORCH_PREFIX}/lib/libmkl_*.so.*)
list(FILTER kernels INCLUDE REGEX "/libmkl_(vml_.*|avx.*|mc.*|def)\\.so")

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} MODULES ${own_libraries}
  DIRECTORIES ${KILN_TORCH_PREFIX}/lib
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|util|resolv)\\.so" "^libkiln_"
  RESOLVED_DEPENDENCIES_VAR needed CONFLICTING_DEPENDENCIES_PREFIX doubled)
foreach(name IN LISTS doubled_FILENAMES)
  list(GET doubled_${name} 0 first)
  list(APPEND needed ${first})
endforeach()
foreach(library IN LISTS needed kernels)
  get_filename_component(name ${library} NAME)
  file(REAL_PATH ${library} real)
  file(COPY_FILE ${real} ${prefix}/lib/${name})
endforeach()

foreach(binary IN LISTS programs own_libraries)
  get_filename_component(folder ${binary} DIRECTORY)
  file(RELATIVE_PATH to_libraries ${folder} ${prefix}/lib)
  file(RPATH_SET FILE ${binary} NEW_RPATH "$ORIGIN/${to_libraries}")
endforeach()

foreach(folder IN ITEMS ATen c10 caffe2 torch)
  file(COPY ${KILN_TORCH_PREFIX}/include/${folder} DESTINATION ${prefix}/include)
endforeach()
if(KILN_GTEST_DIR)
  file(GLOB for_tests ${KILN_GTEST_DIR}/../../libgtest* ${KILN_GTEST_DIR}/../../libgmock*)
  file(COPY ${for_tests} DESTINATION ${prefix}/lib)
  file(COPY ${KILN_GTEST_DIR} DESTINATION ${prefix}/lib/cmake)
  file(COPY ${KILN_GTEST_DIR}/../../../include/gtest ${KILN_GTEST_DIR}/../../../include/gmock DESTINATION ${prefix}/include)
endif()
file(WRITE ${prefix}/lib/cmake/kiln/kilnDependencies.cmake [[
set(KILN_TORCH_PREFIX ${KILN_PREFIX})
set(KILN_CXX_LIBRARY ${KILN_PREFIX}/lib/libstdc++.so.6)
set(KILN_GTEST_DIR ${KILN_PREFIX}/lib/cmake/GTest)
]])
