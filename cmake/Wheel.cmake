# Cuts an installed tree down to what runs. Its libraries go where nothing else in a Python environment will find them.
include(${CMAKE_CURRENT_LIST_DIR}/CopyLibraries.cmake)
# The worker has MKL use AVX2 on newer CPUs too, and older ones get the default kernels.
kiln_copy_libraries(${prefix}/lib/kiln/libraries "(vml_)?(avx2|def|cmpt)")

file(GLOB libraries ${prefix}/lib/kiln/libraries/*)
execute_process(COMMAND strip --strip-unneeded ${libraries} COMMAND_ERROR_IS_FATAL ANY)
file(GLOB for_developers ${prefix}/include ${prefix}/share ${prefix}/lib/*)
list(FILTER for_developers EXCLUDE REGEX "/lib/(kiln|libkiln_.*\\.so)$")
file(REMOVE_RECURSE ${for_developers})
