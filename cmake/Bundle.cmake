# Copies into an installed tree the libraries that it needs, and what a plugin is built with.
include(${CMAKE_CURRENT_LIST_DIR}/CopyLibraries.cmake)
kiln_copy_libraries(${prefix}/lib "vml_.*|avx.*|mc.*|def")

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
