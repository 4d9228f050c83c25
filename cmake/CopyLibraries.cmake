# What the archive and the wheel have in common: a tree that needs nothing but the C library.
cmake_policy(VERSION 3.25...4.3)
get_filename_component(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
if(NOT EXISTS ${prefix}/bin/kiln)
  message(FATAL_ERROR "${prefix} has no kiln to bundle: run `cmake --install` without --component first.")
endif()

# Gathers every other library that the tree needs in `folder`, and points the tree at it. MKL opens the kernels for the CPU
# that it finds, so no file lists them as needed: `kernel_names` is a regular expression for those to take.
function(kiln_copy_libraries folder kernel_names)
  set(programs ${prefix}/bin/kiln ${prefix}/lib/kiln/kiln-worker)
  file(GLOB own_libraries ${prefix}/lib/libkiln_*.so)
  file(GLOB plugins ${prefix}/lib/kiln/plugins/*.so)
  file(GLOB kernels ${KILN_TORCH_PREFIX}/lib/libmkl_*.so.*)
  list(FILTER kernels INCLUDE REGEX "/libmkl_(${kernel_names})\\.so")

  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} MODULES ${own_libraries} ${plugins}
    DIRECTORIES ${KILN_TORCH_PREFIX}/lib
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|util|resolv)\\.so" "^libkiln_"
    RESOLVED_DEPENDENCIES_VAR needed CONFLICTING_DEPENDENCIES_PREFIX doubled)
  foreach(name IN LISTS doubled_FILENAMES)
    list(GET doubled_${name} 0 first)
    list(APPEND needed ${first})
  endforeach()
  file(MAKE_DIRECTORY ${folder})
  foreach(library IN LISTS needed kernels)
    get_filename_component(name ${library} NAME)
    file(REAL_PATH ${library} real)
    file(COPY_FILE ${real} ${folder}/${name})
  endforeach()

  foreach(binary IN LISTS programs own_libraries plugins)
    get_filename_component(own_folder ${binary} DIRECTORY)
    file(RELATIVE_PATH to_others ${own_folder} ${folder})
    file(RELATIVE_PATH to_own ${own_folder} ${prefix}/lib)
    file(RPATH_SET FILE ${binary} NEW_RPATH "$ORIGIN/${to_others}:$ORIGIN/${to_own}")
  endforeach()
endfunction()
