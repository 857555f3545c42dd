# Fills the wheel from the build folder `built`: the libraries, tools and bundles, and every shared
# library that they need beyond the C and C++ runtimes. Their licences go into the folder `licences`.
# python/CMakeLists.txt runs it.

cmake_policy(VERSION 3.25)

if(NOT EXISTS ${built}/lib/libmlac.so)
  message(FATAL_ERROR "${built} has no lib/libmlac.so; MLAC_WHEEL_FROM must be a finished build")
endif()
set(libraries libmlac.so libmlac_sim.so)
set(tools mla-bench mla-run)
if(with_compiler)
  list(APPEND libraries libmlac_compiler.so)
  list(APPEND tools mla-compile mla-opt)
endif()
list(TRANSFORM libraries PREPEND ${built}/lib/)
list(TRANSFORM tools PREPEND ${built}/bin/)
file(GLOB libraries ${libraries})
file(GLOB tools ${tools})

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${libraries} RESOLVED_DEPENDENCIES_VAR needed
  CONFLICTING_DEPENDENCIES_PREFIX twice
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|rt|stdc\\+\\+)\\.so")
# A library that is found by two paths is one file under two links.
foreach(name IN LISTS twice_FILENAMES)
  list(GET twice_${name} 0 first)
  list(APPEND needed ${first})
endforeach()

# A wheel cannot hold links, so each file is copied under the name that it is loaded by.
function(carry folder)
  set(destination $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${folder})
  file(MAKE_DIRECTORY ${destination})
  foreach(file IN LISTS ARGN)
    cmake_path(GET file FILENAME name)
    file(COPY_FILE ${file} ${destination}/${name})
    execute_process(COMMAND ${patchelf} --set-rpath "$ORIGIN/../lib" ${destination}/${name}
      COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
endfunction()
carry(lib ${libraries} ${needed})
carry(bin ${tools})

set(carried $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib)
file(GLOB llvm ${carried}/libLLVM*)
if(llvm AND EXISTS ${carried}/libbsd.so.0)
  execute_process(COMMAND ${python} ${CMAKE_CURRENT_LIST_DIR}/unbind_arc4random.py ${llvm}
    COMMAND_ERROR_IS_FATAL ANY)
endif()

if(EXISTS ${built}/share/mlac)
  file(INSTALL ${built}/share/mlac DESTINATION ${CMAKE_INSTALL_PREFIX}/share)
endif()

# The hardware check, with the microbenchmarks that it times.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH source)
file(GLOB scripts ${source}/scripts/hardware_*.py ${source}/scripts/time_*.py)
file(GLOB calibration ${built}/lib/sim-kernels/calibration.*.co)
set(simkit __init__.py hip.py microbenchmarks.py)
list(TRANSFORM simkit PREPEND ${source}/benchmarks/simkit/)
file(INSTALL ${scripts} DESTINATION ${CMAKE_INSTALL_PREFIX}/scripts)
file(INSTALL ${simkit} DESTINATION ${CMAKE_INSTALL_PREFIX}/scripts/simkit)
file(INSTALL ${calibration} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/sim-kernels)

# The licences of what is carried or compiled in, as the system's packages give them.
set(compiled_in /usr/include/CLI/CLI.hpp /usr/include/nlohmann/json.hpp)
if(with_compiler)
  list(APPEND compiled_in /usr/lib/llvm-22/lib/liblldELF.a)
endif()
list(FILTER needed EXCLUDE REGEX "/libmlac[^/]*$")
set(index "Other projects' code in this wheel, and the file here that has each one's licence.
A file covers its whole package, so it also names parts that the wheel does not have.
The copies differ from their packages' in their search paths, and libLLVM in one symbol's version.\n\n")
file(MAKE_DIRECTORY ${licences}/common-licenses)
foreach(file IN LISTS needed compiled_in)
  cmake_path(GET file FILENAME name)
  # dpkg knows some files by their place before /lib became a link to /usr/lib.
  file(REAL_PATH ${file} real)
  string(REGEX REPLACE "^/usr" "" unmerged ${real})
  execute_process(COMMAND dpkg-query --search ${real} ${unmerged} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:,]+" package "${owner}")
  set(copyright /usr/share/doc/${package}/copyright)
  if(NOT package OR NOT EXISTS ${copyright})
    message(WARNING "No licence was found for ${name}. Add it before you pass this wheel on.")
    string(APPEND index "${name}: NOT FOUND\n")
    continue()
  endif()
  file(COPY_FILE ${copyright} ${licences}/${package}.txt)
  string(APPEND index "${name}: ${package}.txt\n")

  # Debian keeps the long licences in one folder, and refers to them there.
  file(READ ${copyright} text)
  string(REGEX MATCHALL "/usr/share/common-licenses/[-.A-Za-z0-9]*[A-Za-z0-9]" common "${text}")
  foreach(path IN LISTS common)
    if(EXISTS ${path})
      cmake_path(GET path FILENAME title)
      file(COPY_FILE ${path} ${licences}/common-licenses/${title})
    endif()
  endforeach()
endforeach()
file(WRITE ${licences}/INDEX.txt "${index}")
